#include "engine/parallel/follower.h"

#include <chrono>
#include <optional>
#include <string>

#include "common/status.h"
#include "engine/parallel/orders.h"
#include "group/group.h"

namespace baton {
namespace {

using group::Lane;
using std::chrono::milliseconds;

// How soon the next step joins the device's queue while one is running.
constexpr std::chrono::microseconds kPollInterval(250);
constexpr milliseconds kIdleInterval(10'000);

// Rank 0 sends an order only after it has heard of all that must come before,
// but for a request for masks, which its own device makes as well.
class Follower {
 public:
  explicit Follower(LoadedModel& model)
      : group_(*model.group()),
        runner_(model.runner()),
        model_(model),
        has_own_steps_(model.plan().shard.parallelism.data_parallel) {}

  absl::Status Run() {
    for (;;) {
      const bool busy = runner_.steps_in_flight() > 0 && !wants_masks_;
      BATON_ASSIGN_OR_RETURN(
          const std::optional<std::string> bytes,
          group_.Receive(0, Lane::kSteps,
                         busy ? milliseconds(0) : kIdleInterval));
      if (bytes) {
        BATON_ASSIGN_OR_RETURN(const Order order, DecodeOrder(*bytes));
        BATON_RETURN_IF_ERROR(
            std::visit([&](const auto& one) { return Obey(one); }, order));
      } else if (busy) {
        BATON_RETURN_IF_ERROR(Collect());
      }
    }
  }

 private:
  absl::Status Obey(const LaunchOrder& order) {
    runner_.Launch(order.step, order.pace);
    return absl::OkStatus();
  }

  absl::Status Obey(const SampleOrder& order) {
    while (!wants_masks_) BATON_RETURN_IF_ERROR(Collect());
    wants_masks_ = false;
    runner_.Sample(order.ranges, order.bits);
    return absl::OkStatus();
  }

  absl::Status Collect() {
    BATON_ASSIGN_OR_RETURN(const std::optional<StepRunner::Progress> progress,
                           runner_.Collect(kPollInterval));
    if (!progress) return absl::OkStatus();
    wants_masks_ = progress->drafts_to_mask.has_value();
    if (has_own_steps_) {
      return group_.Send(
          0, Lane::kSteps,
          SentProgress::Encode(*progress, model_.image_counts()));
    }
    if (!progress->result) return absl::OkStatus();
    return group_.Send(0, Lane::kSteps, DigestOf(*progress->result));
  }

  group::Group& group_;
  StepRunner& runner_;
  const LoadedModel& model_;
  const bool has_own_steps_;
  bool wants_masks_ = false;
};

}  // namespace

absl::Status FollowSteps(LoadedModel& model) { return Follower(model).Run(); }

}  // namespace baton
