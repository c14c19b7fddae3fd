// Ranks that all run the same step. Each samples for itself, so a result counts
// only when all have confirmed it: a rank that went its own way would otherwise
// spoil every later sum, unnoticed.
#include <utility>

#include "common/status.h"
#include "engine/parallel/orders.h"
#include "engine/parallel/runners.h"
#include "group/group.h"

namespace baton {
namespace {

using group::Lane;

class SharedSteps final : public Runners {
 public:
  SharedSteps(StepRunner& own, group::Group* group)
      : own_(own), group_(group) {}

  bool idle() const override { return steps_in_flight() == 0; }
  bool has_room() const override {
    return own_.has_room() && steps_in_flight() < StepRunner::kMaxStepsInFlight;
  }

  absl::Status Launch(std::span<const Step> steps) override {
    const Pace pace = PaceOf(steps);
    if (group_ != nullptr) {
      BATON_RETURN_IF_ERROR(
          group_->Broadcast(Lane::kSteps, EncodeLaunch(steps.front(), pace)));
    }
    own_.Launch(steps.front(), pace);
    return absl::OkStatus();
  }

  absl::Status Sample(int32_t, const StepMasks& masks) override {
    if (group_ != nullptr) {
      BATON_RETURN_IF_ERROR(group_->Broadcast(
          Lane::kSteps, EncodeSample(masks.ranges(), masks.bits())));
    }
    own_.Sample(masks.ranges(), masks.bits());
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<RankProgress>> Collect(
      std::chrono::microseconds timeout) override {
    if (!unconfirmed_) {
      BATON_ASSIGN_OR_RETURN(std::optional<StepRunner::Progress> progress,
                             own_.Collect(timeout));
      if (!progress) return std::nullopt;
      // A layer ends with a collective, which no rank leaves before all have
      // come to it. Its pages therefore need no confirmation.
      if (group_ == nullptr || !progress->result)
        return RankProgress{0, *std::move(progress)};
      unconfirmed_ = {*progress->result, DigestOf(*progress->result)};
    }
    Unconfirmed& step = *unconfirmed_;
    for (; step.next_rank < group_->size(); ++step.next_rank) {
      BATON_ASSIGN_OR_RETURN(
          const std::optional<std::string> digest,
          group_->Receive(
              step.next_rank, Lane::kSteps,
              std::chrono::ceil<std::chrono::milliseconds>(timeout)));
      if (!digest) return std::nullopt;
      if (*digest != step.digest) {
        return DataLoss(
            "ranks 0 and {} sampled different results in the same step: one "
            "of their devices, or a link, computes wrongly",
            step.next_rank);
      }
    }
    RankProgress confirmed{0, {std::move(step.result)}};
    unconfirmed_.reset();
    return confirmed;
  }

 private:
  struct Unconfirmed {
    StepResult result;
    std::string digest;
    int32_t next_rank = 1;
  };

  int steps_in_flight() const {
    return own_.steps_in_flight() + (unconfirmed_ ? 1 : 0);
  }

  StepRunner& own_;
  group::Group* const group_;
  std::optional<Unconfirmed> unconfirmed_;
};

}  // namespace

std::unique_ptr<Runners> RunSharedSteps(StepRunner& own, group::Group* group) {
  return std::make_unique<SharedSteps>(own, group);
}

}  // namespace baton
