// The step runners of all of a worker's ranks, as rank 0's loop drives them.
// The other ranks obey in follower.h.
#ifndef BATON_ENGINE_PARALLEL_RUNNERS_H_
#define BATON_ENGINE_PARALLEL_RUNNERS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/step_runner.h"

namespace baton {

namespace group {
class Group;
}

struct RankProgress {
  int32_t rank = 0;  // Whose step it is; 0 for one that all ranks share.
  StepRunner::Progress progress;
};

// Used by one thread, as a StepRunner is. An error is final: a device has
// failed, the ranks disagree, or the group has ended.
class Runners {
 public:
  virtual ~Runners() = default;

  virtual bool idle() const = 0;
  virtual bool has_room() const = 0;

  virtual absl::Status Launch(std::span<const Step> steps) = 0;
  // Comes next, when Collect has given drafts to mask.
  virtual absl::Status Sample(int32_t rank, const StepMasks& masks) = 0;
  // Each rank's progress comes in order, and is valid until the next call. The
  // pages that it speaks of are final on every rank that holds them.
  virtual absl::StatusOr<std::optional<RankProgress>> Collect(
      std::chrono::microseconds timeout) = 0;

  // What the other ranks have done with images of their own. Any thread may
  // call it.
  virtual ImageCounts images_elsewhere() const { return {}; }
};

// `own` is rank 0's. It and `group` outlive the result.
//
// Launch takes one step, which every rank runs. `group` is null for one rank.
std::unique_ptr<Runners> RunSharedSteps(StepRunner& own, group::Group* group);
// For data-parallel attention. Launch takes a step for each rank. Some may be
// empty, and nothing is heard of those.
std::unique_ptr<Runners> RunOwnSteps(StepRunner& own, group::Group& group);

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_RUNNERS_H_
