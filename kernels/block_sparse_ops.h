#ifndef BATON_KERNELS_BLOCK_SPARSE_OPS_H_
#define BATON_KERNELS_BLOCK_SPARSE_OPS_H_

#include "kernels/batch.h"

namespace baton::kernels {

class BlockSparseOps {
 public:
  virtual ~BlockSparseOps() = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_BLOCK_SPARSE_OPS_H_
