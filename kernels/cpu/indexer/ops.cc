#include "kernels/cpu/backend.h"
#include "kernels/indexer_ops.h"

namespace baton::kernels::cpu {

std::unique_ptr<IndexerOps> MakeIndexerOps(Backend&) {
  return nullptr;
}

}  // namespace baton::kernels::cpu
