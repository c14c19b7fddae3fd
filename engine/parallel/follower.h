// The step loop of every rank but 0.
#ifndef BATON_ENGINE_PARALLEL_FOLLOWER_H_
#define BATON_ENGINE_PARALLEL_FOLLOWER_H_

#include "absl/status/status.h"
#include "engine/loaded_model.h"

namespace baton {

// Runs the steps that rank 0 sends (runners.h), until the group ends or the
// device fails, and returns why. The calling thread is bound to the device.
absl::Status FollowSteps(LoadedModel& model);

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_FOLLOWER_H_
