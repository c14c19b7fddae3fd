// Data-parallel ranks: each runs a step of its own, at a common pace.
#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>
#include <vector>

#include "common/status.h"
#include "engine/parallel/orders.h"
#include "engine/parallel/runners.h"
#include "group/group.h"

namespace baton {
namespace {

using group::Lane;
using std::chrono::microseconds;
using Progress = StepRunner::Progress;

class OwnSteps final : public Runners {
 public:
  OwnSteps(StepRunner& own, group::Group& group)
      : own_(own), group_(group), ranks_(group.size()) {}

  bool idle() const override { return ranks_[Slowest()].in_flight.empty(); }
  bool has_room() const override {
    return std::ranges::none_of(ranks_, &Rank::unmasked) &&
           ranks_[Slowest()].in_flight.size() < StepRunner::kMaxStepsInFlight;
  }

  absl::Status Launch(std::span<const Step> steps) override {
    const Pace pace = PaceOf(steps);
    for (int32_t rank = 0; rank < group_.size(); ++rank) {
      const std::vector<StepEntry>& entries = steps[rank].entries;
      ranks_[rank].in_flight.push_back(!entries.empty());
      ranks_[rank].unmasked = std::ranges::any_of(entries, &StepEntry::masked);
      if (rank == 0) continue;
      BATON_RETURN_IF_ERROR(
          group_.Send(rank, Lane::kSteps, EncodeLaunch(steps[rank], pace)));
    }
    own_.Launch(steps.front(), pace);
    return absl::OkStatus();
  }

  absl::Status Sample(int32_t rank, const StepMasks& masks) override {
    ranks_[rank].unmasked = false;
    if (rank > 0) {
      return group_.Send(rank, Lane::kSteps,
                         EncodeSample(masks.ranges(), masks.bits()));
    }
    own_.Sample(masks.ranges(), masks.bits());
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<RankProgress>> Collect(
      microseconds timeout) override {
    for (int32_t rank = 0; rank < group_.size(); ++rank) {
      if (ranks_[rank].in_flight.empty()) continue;
      BATON_ASSIGN_OR_RETURN(std::optional<Progress> progress,
                             Hear(rank, microseconds(0)));
      if (progress) return Note(rank, *std::move(progress));
    }
    const int32_t rank = Slowest();
    BATON_ASSIGN_OR_RETURN(std::optional<Progress> progress,
                           Hear(rank, timeout));
    return progress ? Note(rank, *std::move(progress)) : std::nullopt;
  }

  ImageCounts images_elsewhere() const override {
    ImageCounts counts;
    for (const Rank& rank : ranks_) {
      counts.encoded += rank.images_encoded;
      counts.reused += rank.images_reused;
    }
    return counts;
  }

 private:
  struct Rank {
    std::deque<bool> in_flight;  // Whether each step has entries.
    bool unmasked = false;       // Its newest step waits for Sample.
    std::atomic<int64_t> images_encoded = 0;
    std::atomic<int64_t> images_reused = 0;
  };

  int32_t Slowest() const {
    const auto slowest = std::ranges::max_element(
        ranks_, {}, [](const Rank& rank) { return rank.in_flight.size(); });
    return static_cast<int32_t>(slowest - ranks_.begin());
  }

  absl::StatusOr<std::optional<Progress>> Hear(int32_t rank,
                                               microseconds timeout) {
    if (rank == 0) return own_.Collect(timeout);
    BATON_ASSIGN_OR_RETURN(
        const std::optional<std::string> bytes,
        group_.Receive(rank, Lane::kSteps,
                       std::chrono::ceil<std::chrono::milliseconds>(timeout)));
    if (!bytes) return std::nullopt;
    BATON_ASSIGN_OR_RETURN(heard_, SentProgress::Decode(*bytes));
    ranks_[rank].images_encoded = heard_.images().encoded;
    ranks_[rank].images_reused = heard_.images().reused;
    return heard_.View();
  }

  std::optional<RankProgress> Note(int32_t rank, Progress progress) {
    std::deque<bool>& in_flight = ranks_[rank].in_flight;
    const bool has_entries = in_flight.front();
    if (progress.result) in_flight.pop_front();
    if (!has_entries) return std::nullopt;
    return RankProgress{rank, std::move(progress)};
  }

  StepRunner& own_;
  group::Group& group_;
  std::vector<Rank> ranks_;
  SentProgress heard_;  // What the latest progress points to.
};

}  // namespace

std::unique_ptr<Runners> RunOwnSteps(StepRunner& own, group::Group& group) {
  return std::make_unique<OwnSteps>(own, group);
}

}  // namespace baton
