#include "cli/scale/orchestrator.h"

#include <algorithm>
#include <cstdlib>

#include "cli/scale/cluster.h"
#include "cli/scale/local.h"
#include "common/status.h"

namespace baton::cli::scale {
namespace {

// A flag that implies --kubernetes.
struct ClusterSetting {
  const char* variable;
  std::string value;

  // One that was exported long ago says nothing about this command.
  bool inherited() const {
    const char* exported = std::getenv(variable);
    return exported != nullptr && value == exported;
  }
};

// Those that have a value.
std::vector<ClusterSetting> SettingsOf(const OrchestratorOptions& options) {
  std::vector<ClusterSetting> settings = {
      {"BATON_KUBECONFIG", options.cluster.kubeconfig},
      {"BATON_CONTEXT", options.cluster.context},
      {"BATON_NAMESPACE", options.cluster.name_space},
      {"BATON_INSTANCE", options.instance},
      {"BATON_SERVICE_ACCOUNT_DIR", options.cluster.service_account_dir}};
  std::erase_if(settings, [](const auto& one) { return one.value.empty(); });
  return settings;
}

absl::Status Ambiguous(const std::string& sign) {
  return InvalidArgument(
      "{}, so say which is meant: --kubernetes for the cluster, or --local for "
      "a `baton up`",
      sign);
}

}  // namespace

bool OrchestratorOptions::NamesCluster() const {
  return kubernetes ||
         !std::ranges::all_of(SettingsOf(*this), &ClusterSetting::inherited);
}

RouterOptions OrchestratorOptions::RouterOrDefault() const {
  RouterOptions result = router;
  if (result.address.empty()) result.address = RouterOptions().address;
  return result;
}

void AddOrchestratorFlags(Flags& flags, OrchestratorOptions& options) {
  flags.AddSwitch("--local", options.local,
                  fmt::format("Act on the `baton up` at --router [{}]",
                              RouterOptions().address));
  flags.AddSwitch("--kubernetes", options.kubernetes,
                  "Act on a cluster. The next five flags imply it");
  flags.Add("--kubeconfig", options.cluster.kubeconfig,
            "A kubeconfig file [KUBECONFIG, ~/.kube/config]");
  flags.Add("--context", options.cluster.context,
            "The kubeconfig's context [its current one]");
  flags.Add("-n,--namespace", options.cluster.name_space,
            "The namespace [the context's, or this pod's]");
  flags.Add("--instance", options.instance,
            "The app.kubernetes.io/instance, if the namespace has several");
  flags.Add("--service-account-dir", options.cluster.service_account_dir,
            "Use no kubeconfig, but the pod's account that is mounted here");
  AddRouterFlags(flags, RouterService::kAdmin, options.router);
}

absl::StatusOr<std::unique_ptr<Orchestrator>> Orchestrator::Open(
    const OrchestratorOptions& options) {
  if (options.NamesCluster()) {
    if (!options.local) return OpenCluster(options);
    return InvalidArgument(
        "--local cannot go with a flag that names a cluster; give one or the "
        "other");
  }
  if (!options.local) {
    if (const auto settings = SettingsOf(options); !settings.empty()) {
      return Ambiguous(fmt::format("{} is set", settings.front().variable));
    }
    const std::vector<std::string> files = kube::DefaultKubeconfigs();
    if (!files.empty() && options.router.address.empty()) {
      return Ambiguous("there is a kubeconfig at " + files.front());
    }
  }
  return OpenLocal(options.RouterOrDefault());
}

absl::StatusOr<Change> Orchestrator::Scale(Role role, int count,
                                           const ChangeOptions& options) {
  BATON_ASSIGN_OR_RETURN(Group group, Read(role));
  return Scale(std::move(group), count, options);
}

absl::StatusOr<Change> Orchestrator::Scale(Group group, int count,
                                           const ChangeOptions& options) {
  if (count < 0) return InvalidArgument("cannot scale to {}", count);
  bool choose = true;
  if (!group.numbered && 0 < count &&
      count < group.Count(Member::State::kReady)) {
    BATON_ASSIGN_OR_RETURN(choose, Weigh(group));
  }
  Change change{.role = group.role,
                .from = group.wanted,
                .to = count,
                .notes = group.notes};
  if (choose) change.remove = ChooseToRemove(group, count);
  BATON_RETURN_IF_ERROR(Make(group, change, options));
  return change;
}

absl::Status Orchestrator::Make(const Group& group, const Change& change,
                                const ChangeOptions& options) {
  const auto ready_removed =
      std::ranges::count(change.remove, Member::State::kReady, &Member::state);
  const bool shrinks = change.to < change.from;
  // A numbered member is away while it is replaced.
  const bool last = (shrinks || group.numbered) &&
                    ((shrinks && change.to == 0) ||
                     (ready_removed > 0 &&
                      ready_removed == group.Count(Member::State::kReady)));
  // Decode workers can do without prefill workers.
  const bool refuse = last && group.role != Role::kPrefill && !options.force;
  // If it cannot be done at all, that is the thing to say.
  BATON_RETURN_IF_ERROR(Apply(group, change, options.dry_run || refuse));
  return refuse ? LastOne(group.role) : absl::OkStatus();
}

absl::Status LastOne(Role role) {
  return FailedPrecondition(
      "that would leave no {} ready, and no request could be served; add "
      "--force to do it anyway",
      role == Role::kRouter ? "router" : "decode worker");
}

absl::Status ChangedMeanwhile(Role role, int count) {
  return FailedPrecondition(
      "something else has just set {} to {}; stop the autoscaler if one is "
      "running, and try again",
      NameOf(role), count);
}

}  // namespace baton::cli::scale
