// How a rank starts and ends, whether it leads or follows.
#ifndef BATON_WORKER_LIFETIME_H_
#define BATON_WORKER_LIFETIME_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "worker/options.h"
#include "worker/runtime.h"

namespace baton {

inline constexpr std::chrono::milliseconds kSignalInterval(50);

// Joins the worker's group and loads. That cannot be interrupted, so the
// process exits instead: with 0 on a stop signal or if `stop` says so, and with
// 1 if another rank has failed. A failure of its own ends the group.
absl::StatusOr<std::unique_ptr<Runtime>> StartRank(
    v1::WorkerRole role, const WorkerOptions& options, uint64_t incarnation,
    const std::function<bool()>& stop);

// The whole life of a rank other than 0. Returns the process's exit code. A
// stop signal only asks rank 0 to drain, which needs every rank until it ends.
int RunFollower(v1::WorkerRole role, const WorkerOptions& options);

// For rank 0: whether another rank has asked that since the last call.
bool DrainIsAsked(const Runtime& runtime);

}  // namespace baton

#endif  // BATON_WORKER_LIFETIME_H_
