// The most that one step of a plan can hold, and the graphs that serve the
// commonest steps.
#ifndef BATON_ENGINE_STEP_LIMITS_H_
#define BATON_ENGINE_STEP_LIMITS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/model_loader.h"
#include "engine/plan.h"
#include "kernels/device.h"

namespace baton {

// Every request generating, and verifying all its drafts.
int32_t MaxSamples(const Plan& plan);
// For a mask of each of those.
int64_t MaskWordsOf(const Plan& plan);

// Its rows are a chunk beside those.
StepLimits LimitsOf(const Plan& plan);
kernels::Workload WorkloadOf(const Plan& plan);

// The batch sizes, up to `most`, for which graphs are recorded. They double up
// to 16, then grow slowly enough that padding wastes little.
std::vector<int32_t> GraphSizes(int32_t most);
// The same for steps with prompts, by rows. Larger steps take the device longer
// to run than the host to queue, so a graph would only add its padding.
std::vector<int32_t> PromptGraphSizes(const Plan& plan);

absl::StatusOr<std::unique_ptr<kernels::Graph>> CaptureGraph(
    kernels::Device& device, const std::function<void()>& body);

}  // namespace baton

#endif  // BATON_ENGINE_STEP_LIMITS_H_
