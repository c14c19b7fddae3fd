#include "kernels/block_sparse_ops.h"
#include "kernels/cpu/backend.h"

namespace baton::kernels::cpu {

std::unique_ptr<BlockSparseOps> MakeBlockSparseOps(Backend&) {
  return std::make_unique<BlockSparseOps>();
}

}  // namespace baton::kernels::cpu
