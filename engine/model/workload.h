// What a model's config asks of a device.
#ifndef BATON_ENGINE_MODEL_WORKLOAD_H_
#define BATON_ENGINE_MODEL_WORKLOAD_H_

#include "engine/model/config.h"
#include "kernels/device.h"

namespace baton {

// Adds the shapes that `config`'s layers run.
void AddToWorkload(const ModelConfig& config, kernels::Workload& workload);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_WORKLOAD_H_
