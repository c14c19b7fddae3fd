#include "engine/model/workload.h"

namespace baton {

void AddToWorkload(const ModelConfig& config, kernels::Workload& workload) {
  workload.heads.push_back({config.q_heads, config.kv_heads, config.head_dim});
}

}  // namespace baton
