// The device memory that a rank's share of a model takes.
#ifndef BATON_ENGINE_FOOTPRINT_H_
#define BATON_ENGINE_FOOTPRINT_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "engine/model/model_loader.h"
#include "engine/plan.h"

namespace baton {

struct Checkpoints;

struct Footprint {
  int64_t weight_bytes = 0;
  // Activations and tables. A back end's own workspace is not counted.
  int64_t working_bytes = 0;
};

// Of the target and its drafter, as their constructors ask, from their configs
// alone.
Footprint MeasureFootprint(const Plan& plan, const StepLimits& limits);

// Fails, saying by how much, if what the checkpoint holds for this rank would
// leave no room for a pool in its share of a GPU's `memory`. It reads only the
// files' headers.
absl::Status CheckFitsGpu(const Checkpoints& files, const Plan& plan,
                          const kernels::MemoryInfo& memory,
                          double memory_fraction);

}  // namespace baton

#endif  // BATON_ENGINE_FOOTPRINT_H_
