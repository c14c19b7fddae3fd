#ifndef BATON_KERNELS_INDEXER_OPS_H_
#define BATON_KERNELS_INDEXER_OPS_H_

#include "kernels/batch.h"

namespace baton::kernels {

class IndexerOps {
 public:
  virtual ~IndexerOps() = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_INDEXER_OPS_H_
