#include "kernels/block_sparse_ops.h"
#include "kernels/cuda/backend.h"

namespace baton::kernels::cuda {

std::unique_ptr<BlockSparseOps> MakeBlockSparseOps(Backend&) {
  return std::make_unique<BlockSparseOps>();
}

}  // namespace baton::kernels::cuda
