// Decides how many workers of each role there should be. It has no clock and
// makes no call, so the simulation runs it as `baton autoscale` does.
#ifndef BATON_CLI_SIZING_AUTOSCALER_H_
#define BATON_CLI_SIZING_AUTOSCALER_H_

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/sizing/capacity.h"
#include "cli/sizing/load_meter.h"
#include "cli/sizing/sample.h"

namespace baton::sizing {

inline constexpr double kDefaultInterval = 5;

struct Policy {
  Targets targets;
  // For the workers of both roles, those that start or drain included. `least`,
  // which is at least 1 of each and at most `most`, is kept even beyond it.
  int gpus = 2;
  Counts least = {1, 1};
  Counts most = {kMostWorkers, kMostWorkers};
  double startup_seconds = 60;
  double scale_down_delay = 60;
};

struct Decision {
  Role role = kPrefill;
  int from = 0;
  int to = 0;
  // Why `to` is not what the load needs, in words that stay the same for as
  // long as the cause does; or empty.
  std::string limit;
  std::string reason;  // The figures behind that need.
};

class Autoscaler {
 public:
  explicit Autoscaler(const Policy& policy);

  // `asked` is what the orchestrator has been told to run, by anyone. A
  // decision that was not carried out is therefore made again. `now` is in
  // seconds, and never falls.
  ByRole<Decision> Decide(double now, std::span<const Sample> workers,
                          const Counts& asked);

  // The fleet could not be seen: what it needed meanwhile is unknown.
  void LoseSight();

 private:
  struct Need {
    int workers = 0;
    std::string reason;
    bool out_of_reach = false;  // No count would meet the target.
  };
  struct Floor {
    double at;
    int workers;
  };
  struct TooFew {
    double at = 0;
    int workers = 0;
    double requests = 0;  // Each second.
  };
  struct History {
    double held_until = 0;  // Before then, no worker is spare.
    // Growing before then shows that the last removal was a mistake. The model
    // would make it again, since it knows little of a load that it has not
    // seen.
    double on_trial_until = 0;
    TooFew too_few;
  };

  // For `margin` times the load.
  Need PrefillNeed(const Load& load, double margin, int ready) const;
  Need DecodeNeed(const Load& load, double margin) const;
  Counts WorthKeeping(double now, const Load& load, int ready_prefill) const;
  void Remember(double now, const Load& load, const Decision& decision);
  int GpusOf(const Counts& counts) const;
  void NoteSizes(std::span<const Sample> workers);
  Counts Clamped(Counts counts) const;  // To each role's own limits.
  // Takes what is over the budget from the role that is furthest above its
  // need, for as long as one is.
  Counts WithoutExcess(Counts counts, const Counts& needed) const;
  Counts WithinLimits(Counts counts) const;
  // Notes that `workers` should be kept now, and returns the most that should
  // have been within the delay.
  int RecentFloor(Role role, double now, int workers);

  const Policy policy_;
  LoadMeter meter_;
  Counts gpus_each_ = {1, 1};
  ByRole<std::deque<Floor>> floors_;  // Oldest and highest first.
  ByRole<History> history_;
  // Since when the fleet has been in sight and serving.
  std::optional<double> watched_since_;
};

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_AUTOSCALER_H_
