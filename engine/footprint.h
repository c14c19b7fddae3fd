// The device memory that a model takes, from its config alone.
#ifndef BATON_ENGINE_FOOTPRINT_H_
#define BATON_ENGINE_FOOTPRINT_H_

#include <cstdint>

#include "engine/model/model_loader.h"
#include "engine/plan.h"

namespace baton {

struct Footprint {
  int64_t weight_bytes = 0;
  // Activations and tables. A back end's own workspace is not counted.
  int64_t working_bytes = 0;
};

// Of the target and its drafter, as their constructors ask.
Footprint MeasureFootprint(const Plan& plan, const StepLimits& limits);

}  // namespace baton

#endif  // BATON_ENGINE_FOOTPRINT_H_
