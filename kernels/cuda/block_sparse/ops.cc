#include "kernels/block_sparse_ops.h"
#include "kernels/cuda/backend.h"

namespace baton::kernels::cuda {
namespace {

class CudaBlockSparseOps final : public BlockSparseOps {
 public:
  explicit CudaBlockSparseOps(Backend& backend) : backend_(backend) {}

  std::string Unsupported(const BlockSparseShape&) const override {
    return "the CUDA back end has no block-sparse attention";
  }

  void SelectBlocks(const Batch&, Rows, const KvCache&, int32_t,
                    const BlockSelection&) override {
    backend_.failure.Set(Unsupported({}));
  }

  void Attention(const Batch&, Rows, const KvCache&, const BlockSelection&,
                 float, Rows) override {
    backend_.failure.Set(Unsupported({}));
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<BlockSparseOps> MakeBlockSparseOps(Backend& backend) {
  return std::make_unique<CudaBlockSparseOps>(backend);
}

}  // namespace baton::kernels::cuda
