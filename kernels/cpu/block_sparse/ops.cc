#include "kernels/block_sparse_ops.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/block_sparse/kernels.h"

namespace baton::kernels::cpu {
namespace {

class CpuBlockSparseOps final : public BlockSparseOps {
 public:
  explicit CpuBlockSparseOps(Backend& backend) : backend_(backend) {}

  std::string Unsupported(const BlockSparseShape& shape) const override {
    return Impossible(shape);
  }

  void SelectBlocks(const Batch& batch, Rows queries, const KvCache& index_keys,
                    int32_t local_blocks,
                    const BlockSelection& selection) override {
    backend_.Queue([=, &context = backend_.context] {
      cpu::SelectBlocks(context, batch, queries, index_keys, local_blocks,
                        selection);
    });
  }

  void Attention(const Batch& batch, Rows q, const KvCache& cache,
                 const BlockSelection& selection, float scale, Rows out,
                 Rows log_sums) override {
    backend_.Queue([=, &context = backend_.context] {
      AttendToBlocks(context, batch, q, cache, selection, scale, out, log_sums);
    });
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<BlockSparseOps> MakeBlockSparseOps(Backend& backend) {
  return std::make_unique<CpuBlockSparseOps>(backend);
}

}  // namespace baton::kernels::cpu
