#include "kernels/cuda/backend.h"
#include "kernels/indexer_ops.h"

namespace baton::kernels::cuda {

std::unique_ptr<IndexerOps> MakeIndexerOps(Backend&) {
  return nullptr;
}

}  // namespace baton::kernels::cuda
