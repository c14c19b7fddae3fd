// A process's place in its worker: what is settled before anything is loaded.
#ifndef BATON_WORKER_MEMBERSHIP_H_
#define BATON_WORKER_MEMBERSHIP_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/v1/types.pb.h"
#include "engine/plan.h"
#include "worker/options.h"

namespace baton {

namespace group {
class Group;
}

struct Membership {
  // Checks the flags against the model and this host, starts the host's other
  // ranks, and waits for all. Errors name the flag, or the rank that differs.
  static absl::StatusOr<Membership> Join(v1::WorkerRole role,
                                         const WorkerOptions& options,
                                         uint64_t incarnation);

  std::shared_ptr<group::Group> group;  // Null for a worker of one rank.
  uint64_t incarnation = 0;             // Rank 0's.
  std::vector<int64_t> pids;            // By rank.
  Plan plan;                            // With this rank's shard.
  kernels::DeviceKind device = kernels::DeviceKind::kCpu;
  int gpu = 0;
  int sharers = 1;  // This worker's ranks on that device.
};

// These are known before joining.
int32_t RankOf(const WorkerOptions& options);
// Whether an operator started this process, and not another rank.
bool IsFirstOnHost(const WorkerOptions& options);

}  // namespace baton

#endif  // BATON_WORKER_MEMBERSHIP_H_
