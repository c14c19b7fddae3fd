// A worker's schedulers, seen as one: under data-parallel attention there is
// one for each rank, with that rank's pages, and otherwise just one.
#ifndef BATON_ENGINE_PARALLEL_SCHEDULERS_H_
#define BATON_ENGINE_PARALLEL_SCHEDULERS_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/parallel/joint_cache.h"
#include "engine/scheduler.h"

namespace baton {

// Not thread-safe.
class Schedulers {
 public:
  // `options` are each one's, but for max_waiting, which they share.
  Schedulers(const SchedulerOptions& options, int32_t count);

  Scheduler& operator[](int32_t rank) { return schedulers_[rank]; }

  // Returns the scheduler that now has it, for good. Of those that could admit
  // it at once, if any can, that is the one with the least work, counting the
  // part of this prompt that it has not cached.
  absl::StatusOr<Scheduler*> Add(const Scheduler::SequencePtr& sequence);

  // A step for each, some of which may be empty; or none if all would be.
  std::vector<Step> Schedule();

  // These are Scheduler's, for all of them together. Busy time is the mean.
  void FailAll(const absl::Status& status);
  int32_t FlushCache();
  SchedulerStats stats() const;
  std::vector<RequestReport> Report() const;
  // As PagePool::ChangesSince. A page is cached while any rank has it.
  CacheChanges CacheChangesSince(std::optional<int64_t> cursor);
  CacheChanges HostChangesSince(std::optional<int64_t> cursor);

  std::vector<SchedulerStats> StatsOfEach() const;

 private:
  Scheduler& Choose(const Sequence& sequence);

  const int32_t max_waiting_;
  std::deque<Scheduler> schedulers_;
  std::vector<int64_t> last_turns_;  // When each was last chosen.
  // These two are unused with one.
  JointCache cache_;
  JointCache host_cache_;
};

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_SCHEDULERS_H_
