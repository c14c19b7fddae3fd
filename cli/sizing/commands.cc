#include "cli/sizing/commands.h"

#include <chrono>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "baton/v1/admin.pb.h"
#include "cli/router_client.h"
#include "cli/scale/orchestrator.h"
#include "cli/sizing/autoscaler.h"
#include "cli/sizing/sample_of_status.h"
#include "cli/terminal.h"
#include "common/log.h"
#include "common/log_format.h"
#include "common/signals.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Seconds = std::chrono::duration<double>;

struct AutoscaleOptions {
  scale::OrchestratorOptions orchestrator;
  sizing::Policy policy;
  double interval = sizing::kDefaultInterval;
  bool dry_run = false;
  std::string log_format = "text";
};

void AddAutoscaleFlags(Flags& flags, AutoscaleOptions& options) {
  sizing::Policy& policy = options.policy;
  flags.Add("--ttft", policy.targets.first_token, 1e-6, 3600,
            "The target for a request's first token, in seconds");
  flags.Add("--itl", policy.targets.between_tokens, 1e-6, 3600,
            "The target for a request's mean seconds between tokens");
  flags.Add(
      "--gpus", policy.gpus, 2, sizing::kMostWorkers,
      "The most GPUs of both roles together; a worker has one for each rank");
  for (const char* name : {"--ttft", "--itl", "--gpus"}) flags.Require(name);
  flags.Add("--cache-limit", policy.targets.cache_limit, 0.01, 1,
            "The share of decode's pages that live requests may fill");
  for (const sizing::Role role : sizing::kRoles) {
    flags.Add(fmt::format("--min-{}", NameOf(role)), policy.least[role], 1,
              sizing::kMostWorkers,
              fmt::format("The fewest {} workers", NameOf(role)));
    flags.Add(fmt::format("--max-{}", NameOf(role)), policy.most[role], 1,
              sizing::kMostWorkers,
              fmt::format("The most {} workers", NameOf(role)));
  }
  flags.Add("--startup-time", policy.startup_seconds, 0.1, 3600,
            "Seconds until a new worker serves: how far to look ahead");
  flags.Add("--scale-down-delay", policy.scale_down_delay, 0, 86400,
            "Seconds that a worker must have been spare before it goes");
  flags.Add("--interval", options.interval, 0.05, 3600,
            "Seconds between decisions");
  flags.AddSwitch("--dry-run", options.dry_run,
                  "Log the decisions, and change nothing");
  AddLogFormatFlag(flags, options.log_format);
  AddOrchestratorFlags(flags, options.orchestrator);
}

absl::Status Check(const sizing::Policy& policy) {
  for (const sizing::Role role : sizing::kRoles) {
    if (policy.least[role] <= policy.most[role]) continue;
    return InvalidArgument("--min-{0} {1} is more than --max-{0} {2}",
                           NameOf(role), policy.least[role], policy.most[role]);
  }
  const int least = policy.least.prefill + policy.least.decode;
  if (least <= policy.gpus) return absl::OkStatus();
  return InvalidArgument(
      "--min-prefill and --min-decode make {} workers, and --gpus is {}", least,
      policy.gpus);
}

scale::Role GroupOf(sizing::Role role) {
  return role == sizing::kPrefill ? scale::Role::kPrefill
                                  : scale::Role::kDecode;
}

// Fails with DataLoss if some of the load would go uncounted, so that a busy
// fleet could pass for an idle one. `ready` is the orchestrator's count.
absl::StatusOr<std::vector<sizing::Sample>> SamplesOf(
    const v1::GetStatusResponse& status, const sizing::Counts& ready) {
  std::vector<sizing::Sample> samples;
  sizing::Counts known;
  for (const v1::GetStatusResponse::Worker& worker : status.workers()) {
    const auto sample = sizing::SampleOf(worker.status());
    if (!sample) continue;
    // Workers began to tell their release and to count arrivals together.
    if (worker.status().release().empty()) {
      return absl::DataLossError(fmt::format(
          "worker {} is of a release that does not report its load; upgrade it",
          OneLine(worker.status().id())));
    }
    if (sample->state == sizing::Sample::State::kReady) ++known[sample->role];
    samples.push_back(*sample);
  }
  for (const sizing::Role role : sizing::kRoles) {
    if (known[role] >= ready[role]) continue;
    return absl::DataLossError(fmt::format(
        "the router knows {} of the {} ready {} workers; if that lasts, check "
        "that --router is this fleet's and reaches them all",
        known[role], ready[role], NameOf(role)));
  }
  return samples;
}

class Loop {
 public:
  Loop(const AutoscaleOptions& options, RouterClient router,
       scale::Orchestrator& orchestrator)
      : options_(options),
        router_(std::move(router)),
        orchestrator_(orchestrator),
        autoscaler_(options.policy) {}

  absl::Status Run() {
    bool has_seen = false;
    absl::Status before;
    do {
      const absl::Status seen = LookAndAct();
      // What is wrong from the start is a mistake in the flags or the rights,
      // unless the server has yet to come up.
      if (!seen.ok() && !has_seen && !absl::IsUnavailable(seen) &&
          !absl::IsDeadlineExceeded(seen) && !absl::IsDataLoss(seen)) {
        return seen;
      }
      if (!seen.ok()) {
        autoscaler_.LoseSight();
        const bool repeats =
            !before.ok() && absl::IsDataLoss(before) == absl::IsDataLoss(seen);
        (repeats ? LogDebug : LogWarning)("changing nothing for now: {}",
                                          MessageOf(seen));
      } else if (!before.ok()) {
        LogInfo("the fleet is in sight again");
      }
      before = seen;
      has_seen = has_seen || seen.ok();
    } while (!WaitForStopSignal(
        std::chrono::duration_cast<std::chrono::milliseconds>(
            Seconds(options_.interval))));
    return absl::OkStatus();
  }

 private:
  // What was last said of a role, so that it is not repeated at each interval.
  struct Said {
    std::tuple<int, int, std::string> decision;
    absl::StatusCode failure = absl::StatusCode::kOk;
  };

  absl::Status LookAndAct() {
    sizing::Counts asked;
    sizing::Counts ready;
    for (const sizing::Role role : sizing::kRoles) {
      BATON_ASSIGN_OR_RETURN(const scale::Group group,
                             orchestrator_.Read(GroupOf(role)));
      asked[role] = group.wanted;
      ready[role] = group.Count(scale::Member::State::kReady) - group.unsettled;
      // Cold caches and unlike workers make the load no guide to what is spare.
      if (group.rolling) autoscaler_.LoseSight();
    }
    BATON_ASSIGN_OR_RETURN(const v1::GetStatusResponse status,
                           router_.GetStatus());
    const Seconds now = std::chrono::steady_clock::now().time_since_epoch();
    BATON_ASSIGN_OR_RETURN(const std::vector<sizing::Sample> workers,
                           SamplesOf(status, ready));
    const auto decisions = autoscaler_.Decide(now.count(), workers, asked);
    for (const sizing::Role role : sizing::kRoles) Act(decisions[role]);
    return absl::OkStatus();
  }

  void Act(const sizing::Decision& decision) {
    Said& said = said_[decision.role];
    const auto gist = std::tuple(decision.from, decision.to, decision.limit);
    const bool repeats = std::exchange(said.decision, gist) == gist;
    const char* role = NameOf(decision.role);
    const std::string why =
        decision.limit.empty()
            ? decision.reason
            : fmt::format("{}; {}", decision.limit, decision.reason);
    if (decision.to == decision.from) {
      (repeats ? LogDebug : LogInfo)("{} stays at {}: {}", role, decision.to,
                                     why);
      return;
    }

    const auto change = orchestrator_.Scale(GroupOf(decision.role), decision.to,
                                            {.dry_run = options_.dry_run});
    const absl::StatusCode failure = change.status().code();
    const bool same_result = std::exchange(said.failure, failure) == failure;
    const bool is_news = !repeats || !same_result;
    if (!change.ok()) {
      (is_news ? LogWarning : LogDebug)(
          "cannot scale {} from {} to {}, and will try again: {}", role,
          decision.from, decision.to, MessageOf(change.status()));
      return;
    }
    const Logger log = is_news || !options_.dry_run ? LogInfo : LogDebug;
    log("{} {} from {} to {}: {}", options_.dry_run ? "would scale" : "scaling",
        role, decision.from, decision.to, why);
    for (const std::string& note : change->notes) log("{}", note);
  }

  const AutoscaleOptions& options_;
  const RouterClient router_;
  scale::Orchestrator& orchestrator_;
  sizing::Autoscaler autoscaler_;
  sizing::ByRole<Said> said_;
};

absl::Status RunAutoscale(const AutoscaleOptions& options) {
  BATON_RETURN_IF_ERROR(Check(options.policy));
  const scale::OrchestratorOptions& target = options.orchestrator;
  // The default address is this machine's, whose load is not the cluster's.
  if (target.NamesCluster() && !target.local && target.router.address.empty()) {
    return InvalidArgument(
        "to size a cluster, give --router with the address of its router");
  }
  BlockStopSignals();
  InitLogging("autoscale");
  SetLogFormat(options.log_format);
  BATON_ASSIGN_OR_RETURN(
      RouterClient router,
      RouterClient::Open(target.RouterOrDefault(), RouterService::kAdmin));
  BATON_ASSIGN_OR_RETURN(const auto orchestrator,
                         scale::Orchestrator::Open(target));
  return Loop(options, std::move(router), *orchestrator).Run();
}

}  // namespace

void AddSizingCommands(Flags& root, Commands& commands) {
  const auto options = std::make_shared<AutoscaleOptions>();
  Flags flags = root.Subcommand(
      "autoscale", "Keep as many workers as the latency targets need");
  AddAutoscaleFlags(flags, *options);
  commands.push_back({flags, [options] { return RunAutoscale(*options); }});
}

}  // namespace baton::cli
