#ifndef BATON_ENGINE_SPECULATION_CALIBRATION_H_
#define BATON_ENGINE_SPECULATION_CALIBRATION_H_

#include "absl/status/statusor.h"
#include "engine/parallel/agreement.h"
#include "engine/plan.h"
#include "engine/speculation/step_costs.h"
#include "engine/step_runner.h"

namespace baton {

// Times steps of made-up requests at each batch size, for a second or two, and
// extrapolates the rest. It overwrites the pool's first page, so nothing else
// may have used `runner`. An error means that the device has failed. Every
// rank of `group`, which is null for one, calls it.
absl::StatusOr<StepCosts> MeasureStepCosts(const Plan& plan, StepRunner& runner,
                                           bool with_graphs,
                                           group::Group* group);

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_CALIBRATION_H_
