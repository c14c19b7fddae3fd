#include <stdexcept>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/indexer/kernels.h"

namespace baton::kernels::cpu {
namespace {

class CpuIndexerOps final : public IndexerOps {
 public:
  explicit CpuIndexerOps(Backend& backend) : backend_(backend) {}

  void StoreKeys(const Batch& batch, const IndexerShape& shape,
                 const IndexKeyArgs& args, const IndexCache& cache) override {
    if (Accepts(shape)) Queue(StoreIndexKeys, batch, shape, args, cache);
  }

  void PrepareQueries(const Batch& batch, const IndexerShape& shape,
                      const IndexQueryArgs& args,
                      const IndexSlice& slice) override {
    if (Accepts(shape)) Queue(PrepareIndexQueries, batch, shape, args, slice);
  }

  void Logits(const Batch& batch, const IndexerShape& shape,
              const IndexCache& cache, const IndexSlice& slice) override {
    if (Accepts(shape)) Queue(IndexLogits, batch, shape, cache, slice);
  }

  void TopK(const Batch& batch, int32_t top_k, const IndexSlice& slice,
            int32_t* selection) override {
    Queue(IndexTopK, batch, top_k, slice, selection);
  }

 private:
  void Fail(const std::string& cause) override {
    backend_.Queue([cause] { throw std::invalid_argument(cause); });
  }

  bool Accepts(const IndexerShape& shape) {
    const std::string cause = Unsupported(shape);
    if (!cause.empty()) Fail(cause);
    return cause.empty();
  }

  template <typename Kernel, typename... Args>
  void Queue(Kernel kernel, const Args&... args) {
    backend_.Queue(
        [=, &context = backend_.context] { kernel(context, args...); });
  }

  Backend& backend_;
};

}  // namespace

std::unique_ptr<IndexerOps> MakeIndexerOps(Backend& backend) {
  return std::make_unique<CpuIndexerOps>(backend);
}

}  // namespace baton::kernels::cpu
