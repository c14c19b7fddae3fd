// The device memory that a model takes, from its config alone.
#ifndef BATON_ENGINE_MODEL_FOOTPRINT_H_
#define BATON_ENGINE_MODEL_FOOTPRINT_H_

#include <cstdint>

#include "engine/cache/layout.h"
#include "engine/model/model_loader.h"

namespace baton {

struct Footprint {
  int64_t weight_bytes = 0;
  // Activations and tables. A back end's own workspace is not counted.
  int64_t working_bytes = 0;
};

// Of the target and the drafter's decoder layer, as their constructors ask.
Footprint MeasureFootprint(const ModelConfig& target, const DraftLayer& draft,
                           kernels::DType dtype, const StepLimits& limits);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_FOOTPRINT_H_
