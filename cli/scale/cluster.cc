#include "cli/scale/cluster.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "cli/kube/client.h"
#include "cli/scale/router_view.h"
#include "common/status.h"

namespace baton::cli::scale {
namespace {

constexpr char kSelector[] = "app.kubernetes.io/name=baton";
constexpr char kComponent[] = "app.kubernetes.io/component";
constexpr char kInstance[] = "app.kubernetes.io/instance";
// LeaderWorkerSet's controller gives these to pods.
constexpr char kSetName[] = "leaderworkerset.sigs.k8s.io/name";
constexpr char kGroupIndex[] = "leaderworkerset.sigs.k8s.io/group-index";
constexpr char kHostIndex[] = "leaderworkerset.sigs.k8s.io/worker-index";
// The least that Kubernetes allows. It also marks a cost as Baton's.
constexpr char kLeavingCost[] = "-2147483647";
constexpr int kMaxConflicts = 10;

std::string Label(const kube::Labels& labels, const char* name) {
  const auto label = labels.find(name);
  return label == labels.end() ? "" : label->second;
}

Member::State StateOf(const kube::Pod& pod) {
  if (pod.terminating) return Member::State::kLeaving;
  if (!pod.scheduled) return Member::State::kUnscheduled;
  if (pod.phase != "Running") return Member::State::kPending;
  return pod.ready ? Member::State::kReady : Member::State::kUnready;
}

// Of a Deployment's pods, oldest first.
Group GroupOfPods(const kube::Workload& deployment,
                  const std::vector<kube::Pod>& pods) {
  Group group{.problem = deployment.problem};
  std::set<std::string> versions;
  for (const kube::Pod& pod : pods) {
    group.members.push_back(
        {.id = pod.name, .state = StateOf(pod), .problem = pod.problem});
    if (!pod.terminating) {
      versions.insert(Label(pod.labels, "pod-template-hash"));
    }
  }
  group.unsettled =
      std::max(0, group.Count(Member::State::kReady) - deployment.available);
  group.rolling = versions.size() > 1;
  return group;
}

// Of a LeaderWorkerSet's pods. A member is a worker's pods, under its leader's
// name; the leader is ready only when all its ranks are.
Group GroupOfLeaders(const std::vector<kube::Pod>& pods) {
  Group group{.numbered = true};
  for (const kube::Pod& leader : pods) {
    const std::string index = Label(leader.labels, kGroupIndex);
    Member member{
        .id = leader.name, .state = StateOf(leader), .problem = leader.problem};
    if (Label(leader.labels, kHostIndex) != "0" ||
        !absl::SimpleAtoi(index, &member.number)) {
      continue;
    }
    for (const kube::Pod& pod : pods) {
      if (member.problem.empty() && !pod.problem.empty() &&
          Label(pod.labels, kGroupIndex) == index) {
        member.problem = pod.name + ": " + pod.problem;
      }
    }
    group.members.push_back(std::move(member));
  }
  std::ranges::sort(group.members, {}, &Member::number);
  return group;
}

class ClusterOrchestrator final : public Orchestrator {
 public:
  ClusterOrchestrator(OrchestratorOptions options, kube::Client client)
      : options_(std::move(options)), client_(std::move(client)) {}

  std::string Name() const override { return client_.Name(); }

  absl::StatusOr<Group> Read(Role role) override {
    BATON_ASSIGN_OR_RETURN(const std::vector<kube::Workload> all,
                           client_.ListDeployments(kSelector));
    BATON_ASSIGN_OR_RETURN(const kube::Workload workload, Find(all, role));
    const bool sets = workload.kind == kube::Workload::Kind::kLeaderWorkerSet;
    Seen seen{.workload = workload};
    BATON_ASSIGN_OR_RETURN(seen.scale, client_.GetScale(workload));
    BATON_ASSIGN_OR_RETURN(
        seen.pods,
        client_.ListPods(sets ? fmt::format("{}={}", kSetName, workload.name)
                              : seen.scale.selector));
    std::erase_if(seen.pods, [](const kube::Pod& pod) {
      return pod.phase == "Succeeded" || pod.phase == "Failed";
    });
    std::ranges::sort(seen.pods, {}, [](const kube::Pod& pod) {
      return std::tie(pod.created, pod.name);
    });

    Group group =
        sets ? GroupOfLeaders(seen.pods) : GroupOfPods(workload, seen.pods);
    group.role = role;
    group.wanted = seen.scale.replicas;
    group.autoscaled =
        role != Role::kRouter &&
        std::ranges::any_of(all, [&](const kube::Workload& other) {
          return Label(other.labels, kComponent) == "autoscale" &&
                 other.replicas > 0 &&
                 Label(other.labels, kInstance) ==
                     Label(workload.labels, kInstance);
        });
    seen_[role] = std::move(seen);
    return group;
  }

  bool CanReplace() const override { return false; }

  absl::Status CheckRemovable(const Group& group,
                              const Member& member) const override {
    if (group.numbered) {
      if (member.number >= group.wanted - 1) return absl::OkStatus();
      return FailedPrecondition(
          "a LeaderWorkerSet removes its last group first, and {} is not that; "
          "add --replace to restart it, or use `baton scale {} {}`",
          member.id, NameOf(group.role), group.wanted - 1);
    }
    if (group.rolling) {
      return FailedPrecondition(
          "{} is in a rollout, so Kubernetes might remove another pod than {}; "
          "wait for `kubectl rollout status`",
          seen_.at(group.role).workload.name, member.id);
    }
    for (const Member& other : group.members) {
      if (other.state >= member.state) continue;
      return FailedPrecondition(
          "Kubernetes would remove {}, which is not ready, before {}; wait for "
          "it, or drain it first",
          other.id, member.id);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Weigh(Group& group) override {
    const auto leave = [&group](std::string_view why) {
      group.notes.push_back(
          fmt::format("Kubernetes chooses which pods go: {}", why));
      return false;
    };
    if (group.rolling) return leave("a rollout is under way");
    if (options_.router.address.empty()) {
      return leave("their load is not known without --router");
    }
    BATON_ASSIGN_OR_RETURN(const auto loads,
                           ReadLoads(options_.router, group.role));
    int known = 0;
    for (Member& member : group.members) {
      if (member.state != Member::State::kReady) continue;
      if (loads.contains(member.id)) {
        member.load = loads.at(member.id);
        ++known;
      }
    }
    // Under `baton up`, as in the same-node overlay, no router has a pod's
    // name.
    if (known == 0 && group.role == Role::kRouter) {
      return leave("no router at --router has the name of a pod");
    }
    if (known == 0) {
      return FailedPrecondition(
          "the router at {} knows no {} pod of {}; point --router at that "
          "cluster's, or leave it out",
          options_.router.address, NameOf(group.role), Name());
    }
    // A worker that the router does not know gets no work, but a router might.
    if (group.role == Role::kRouter &&
        known < group.Count(Member::State::kReady)) {
      return leave("--router does not reach every router");
    }
    return true;
  }

 private:
  // The objects behind the latest Read of a role.
  struct Seen {
    kube::Workload workload;
    kube::Scale scale;
    std::vector<kube::Pod> pods;
  };

  // The role's Deployment, or else its LeaderWorkerSet.
  absl::StatusOr<kube::Workload> Find(
      const std::vector<kube::Workload>& deployments, Role role) {
    absl::StatusOr<kube::Workload> deployment = Pick(deployments, role);
    if (!absl::IsNotFound(deployment.status())) return deployment;
    BATON_ASSIGN_OR_RETURN(const std::vector<kube::Workload> sets,
                           client_.ListLeaderWorkerSets(kSelector));
    return Pick(sets, role);
  }

  absl::StatusOr<kube::Workload> Pick(std::vector<kube::Workload> all,
                                      Role role) const {
    std::erase_if(all, [&](const kube::Workload& deployment) {
      return Label(deployment.labels, kComponent) != NameOf(role) ||
             (!options_.instance.empty() &&
              Label(deployment.labels, kInstance) != options_.instance);
    });
    if (all.size() == 1) return all.front();
    if (all.empty()) {
      return NotFound(
          "{} has no Deployment labelled {} and {}={}; check --namespace{}",
          Name(), kSelector, kComponent, NameOf(role),
          options_.instance.empty() ? " and --context" : " and --instance");
    }
    std::vector<std::string> names;
    for (const kube::Workload& deployment : all) {
      names.push_back(fmt::format("{} of instance \"{}\"", deployment.name,
                                  Label(deployment.labels, kInstance)));
    }
    return InvalidArgument(
        "{} has several {} Deployments ({}); choose one with --instance",
        Name(), NameOf(role), absl::StrJoin(names, ", "));
  }

  absl::Status Apply(const Group& group, const Change& change,
                     bool dry_run) override {
    const Seen& seen = seen_.at(group.role);
    if (group.numbered) {
      if (change.to != change.from) return SetReplicas(seen, change, dry_run);
      // The leader drains, and its other pods go with it. A group beyond the
      // count is the controller's to remove: a rollout may need it.
      for (const Member& member : change.remove) {
        if (member.number >= change.to) continue;
        BATON_RETURN_IF_ERROR(client_.DeletePod(member.id, dry_run));
      }
      return absl::OkStatus();
    }
    std::vector<const kube::Pod*> touched;
    absl::Status status = MarkPods(seen, change, dry_run, touched);
    if (status.ok()) status = SetReplicas(seen, change, dry_run);
    if (!status.ok() && !dry_run) {
      for (const kube::Pod* pod : touched) {
        client_.SetDeletionCost(pod->name, pod->deletion_cost, false)
            .IgnoreError();
      }
    }
    return status;
  }

  // Leaves the least cost on exactly the pods that are to go.
  absl::Status MarkPods(const Seen& seen, const Change& change, bool dry_run,
                        std::vector<const kube::Pod*>& touched) {
    if (change.to == 0) return absl::OkStatus();
    for (const kube::Pod& pod : seen.pods) {
      const bool goes =
          std::ranges::count(change.remove, pod.name, &Member::id) > 0;
      if (pod.terminating || goes == (pod.deletion_cost == kLeavingCost)) {
        continue;
      }
      const absl::Status status =
          client_.SetDeletionCost(pod.name, goes ? kLeavingCost : "", dry_run);
      if (absl::IsNotFound(status)) {
        return FailedPrecondition("pod {} has just gone; try again", pod.name);
      }
      BATON_RETURN_IF_ERROR(status);
      touched.push_back(&pod);
    }
    return absl::OkStatus();
  }

  // Any change of the workload's status is a conflict too. Only a new count
  // makes the plan stale.
  absl::Status SetReplicas(const Seen& seen, const Change& change,
                           bool dry_run) {
    kube::Scale scale = seen.scale;
    for (int conflicts = 0; conflicts < kMaxConflicts; ++conflicts) {
      scale.replicas = change.to;
      absl::Status status = client_.SetScale(seen.workload, scale, dry_run);
      if (!absl::IsAborted(status)) return status;
      BATON_ASSIGN_OR_RETURN(scale, client_.GetScale(seen.workload));
      if (scale.replicas != change.from) {
        return ChangedMeanwhile(change.role, scale.replicas);
      }
    }
    return FailedPrecondition("{} keeps changing; try again later",
                              seen.workload.name);
  }

  const OrchestratorOptions options_;
  kube::Client client_;
  std::map<Role, Seen> seen_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Orchestrator>> OpenCluster(
    const OrchestratorOptions& options) {
  BATON_ASSIGN_OR_RETURN(kube::Client client,
                         kube::Client::Open(options.cluster));
  return std::make_unique<ClusterOrchestrator>(options, std::move(client));
}

}  // namespace baton::cli::scale
