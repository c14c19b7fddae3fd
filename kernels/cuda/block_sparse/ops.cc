// Checks each call's arguments and passes it on.
#include <algorithm>
#include <string>

#include "kernels/block_sparse_ops.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/block_sparse/kernels.h"

namespace baton::kernels::cuda {
namespace {

bool SupportsDim(int32_t dim) { return dim == 64 || dim == 128; }

bool Supports(const KvCache& cache) {
  return PagedAttention::Supports(cache) && SupportsDim(cache.head_dim);
}

// Takes as many rows at a time as `scratch` has scores for.
cudaError_t Select(const Queue& queue, SelectionArgs args, Scratch scratch) {
  const int32_t rows = args.batch.num_rows;
  if (rows == 0) return cudaSuccess;
  args.scores = static_cast<float*>(scratch.data);
  args.max_blocks = CeilDiv(std::max(args.batch.max_seq_length, 1),
                            args.selection.block_size);
  const auto room = static_cast<int32_t>(scratch.bytes / sizeof(float) /
                                         args.heads / args.max_blocks);
  if (room == 0) return cudaErrorMemoryAllocation;
  cudaError_t status = cudaSuccess;
  while (status == cudaSuccess && args.end_row < rows) {
    args.first_row = args.end_row;
    args.end_row = std::min(rows, args.first_row + room);
    if (args.max_blocks > args.selection.top_k) {
      status = LaunchScoreBlocks(queue, args);
    }
    if (status == cudaSuccess) status = LaunchTopBlocks(queue, args);
  }
  return status;
}

class CudaBlockSparseOps final : public BlockSparseOps {
 public:
  explicit CudaBlockSparseOps(Backend& backend) : backend_(backend) {}

  std::string Unsupported(const BlockSparseShape& shape) const override {
    const std::string needs = "block-sparse attention on CUDA needs ";
    if (!SupportsDim(shape.head_dim)) {
      return needs + "a head size of 64 or 128, not " +
             std::to_string(shape.head_dim);
    }
    if (!SupportsDim(shape.index_dim)) {
      return needs + "an index head size of 64 or 128, not " +
             std::to_string(shape.index_dim);
    }
    return Impossible(shape);
  }

  void SelectBlocks(const Batch& batch, Rows queries, const KvCache& index_keys,
                    int32_t local_blocks,
                    const BlockSelection& selection) override {
    backend_.Run("SelectBlocks",
                 IsChunked(queries) && Supports(index_keys) &&
                     index_keys.quantization != Quantization::kNvFp4,
                 [&] {
                   return Select(
                       backend_.queue,
                       {batch, queries, index_keys, selection, local_blocks,
                        queries.cols / index_keys.head_dim},
                       backend_.scratch);
                 });
  }

  void Attention(const Batch& batch, Rows q, const KvCache& cache,
                 const BlockSelection& selection, float scale, Rows out,
                 Rows log_sums) override {
    backend_.Run("Block-sparse attention",
                 IsChunked(q) && Supports(cache) && IsChunked(out), [&] {
                   return LaunchBlockAttention(backend_.queue, batch, q, cache,
                                               selection, scale, out, log_sums,
                                               backend_.scratch);
                 });
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<BlockSparseOps> MakeBlockSparseOps(Backend& backend) {
  return std::make_unique<CudaBlockSparseOps>(backend);
}

}  // namespace baton::kernels::cuda
