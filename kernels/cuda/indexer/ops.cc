#include "kernels/cuda/backend.h"
#include "kernels/cuda/indexer/kernels.h"

namespace baton::kernels::cuda {
namespace {

bool IsWellFormed(const IndexCache& cache) {
  return IsAligned(cache.data) && cache.page_stride_bytes % kChunkBytes == 0 &&
         cache.page_size > 0 && cache.page_size % 16 == 0;
}

bool IsWellFormed(const IndexSlice& slice) {
  return slice.rows <= IndexSlice::kMaxRows && IsAligned(slice.queries);
}

class CudaIndexerOps final : public IndexerOps {
 public:
  explicit CudaIndexerOps(Backend& backend) : backend_(backend) {}

  std::string Unsupported(const IndexerShape& shape) const override {
    std::string cause = IndexerOps::Unsupported(shape);
    if (!cause.empty()) return cause;
    if (shape.dtype != DType::kBFloat16) {
      return "dtype is " + std::string(NameOf(shape.dtype)) +
             ", and the indexer on CUDA needs bfloat16";
    }
    if (shape.heads > kMaxIndexHeads) {
      return "index_n_heads is " + std::to_string(shape.heads) +
             ", and CUDA takes at most " + std::to_string(kMaxIndexHeads);
    }
    if (shape.dim > kMaxIndexDim ||
        IndexVectorBytes(shape) % kChunkBytes != 0) {
      return "index_head_dim is " + std::to_string(shape.dim) +
             ", and CUDA needs a multiple of 8 (16 for FP8) up to " +
             std::to_string(kMaxIndexDim);
    }
    return "";
  }

  void StoreKeys(const Batch& batch, const IndexerShape& shape,
                 const IndexKeyArgs& args, const IndexCache& cache) override {
    Require(shape);
    backend_.Run("StoreKeys",
                 args.keys.dtype == shape.dtype && IsWellFormed(cache), [&] {
                   return LaunchStoreIndexKeys(backend_.queue, batch, shape,
                                               args, cache);
                 });
  }

  void PrepareQueries(const Batch& batch, const IndexerShape& shape,
                      const IndexQueryArgs& args,
                      const IndexSlice& slice) override {
    Require(shape);
    const bool well_formed = args.queries.dtype == shape.dtype &&
                             args.weights.dtype != DType::kFloat16 &&
                             IsWellFormed(slice);
    backend_.Run("PrepareQueries", well_formed, [&] {
      return LaunchPrepareIndexQueries(backend_.queue, batch, shape, args,
                                       slice);
    });
  }

  void Logits(const Batch& batch, const IndexerShape& shape,
              const IndexCache& cache, const IndexSlice& slice) override {
    Require(shape);
    backend_.Run("Logits", IsWellFormed(cache) && IsWellFormed(slice), [&] {
      return LaunchIndexLogits(backend_.queue, batch, shape, cache, slice);
    });
  }

  void TopK(const Batch& batch, int32_t top_k, const IndexSlice& slice,
            int32_t* selection) override {
    const bool well_formed =
        top_k > 0 && IsAligned(slice.logits) && slice.logits_stride % 4 == 0;
    backend_.Run("TopK", well_formed, [&] {
      return LaunchIndexTopK(backend_.queue, batch, top_k, slice, selection);
    });
  }

 private:
  void Fail(const std::string& cause) override { backend_.failure.Set(cause); }

  // Nothing is launched after a failure.
  void Require(const IndexerShape& shape) {
    const std::string cause = Unsupported(shape);
    if (!cause.empty()) Fail(cause);
  }

  Backend& backend_;
};

}  // namespace

std::unique_ptr<IndexerOps> MakeIndexerOps(Backend& backend) {
  return std::make_unique<CudaIndexerOps>(backend);
}

}  // namespace baton::kernels::cuda
