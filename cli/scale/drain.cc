#include "cli/scale/drain.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cli/scale/router_view.h"
#include "cli/scale/wait.h"
#include "common/status.h"

namespace baton::cli::scale {
namespace {

absl::Status Unknown(const std::string& id, const std::string& target,
                     const std::vector<std::string>& known) {
  return NotFound(
      "{} has nothing named \"{}\"; {}", target, id,
      known.empty() ? "it runs nothing" : "name one of " + ShortList(known));
}

absl::StatusOr<Group> GroupOf(Orchestrator& orchestrator,
                              const std::string& id) {
  std::vector<std::string> known;
  absl::Status absent;
  for (const Role role : kRoles) {
    absl::StatusOr<Group> group = orchestrator.Read(role);
    if (absl::IsNotFound(group.status())) {
      absent.Update(group.status());
      continue;
    }
    if (!group.ok() || group->Find(id) != nullptr) return group;
    for (const Member& member : group->members) known.push_back(member.id);
  }
  if (known.empty() && !absent.ok()) return absent;
  return Unknown(id, orchestrator.Name(), known);
}

absl::Status Withdrawn(const absl::Status& timeout, const Group& before,
                       const std::string& id) {
  return DeadlineExceeded(
      "{}, so {} is back at {}; give a longer --timeout, or drain {} without "
      "--replace to make room",
      MessageOf(timeout), NameOf(before.role), before.wanted, id);
}

// After a timeout of a replacement that was made in one step. False if it is
// too late: `id` has begun to drain.
absl::StatusOr<bool> Withdraw(Orchestrator& orchestrator, const Group& before,
                              const std::string& id) {
  const auto stays = [&id](const Group& group) {
    const Member* member = group.Find(id);
    return member != nullptr && member->state != Member::State::kLeaving;
  };
  BATON_ASSIGN_OR_RETURN(Group group, orchestrator.Read(before.role));
  Change change{.role = group.role, .from = group.wanted, .to = group.wanted};
  for (const Member& member : group.members) {
    if (before.Find(member.id) == nullptr) change.remove.push_back(member);
  }
  if (!stays(group) || change.remove.empty()) return false;
  BATON_RETURN_IF_ERROR(orchestrator.Make(group, change, {}));
  BATON_ASSIGN_OR_RETURN(group, orchestrator.Read(before.role));
  return stays(group);
}

// Grows the group by one, waits for that, and only then removes `id`.
absl::Status ReplaceInSteps(Orchestrator& orchestrator, const Group& before,
                            const std::string& id, absl::Time deadline) {
  const Role role = before.role;
  const int count = before.wanted;
  BATON_RETURN_IF_ERROR(orchestrator.Make(
      before, {.role = role, .from = count, .to = count + 1}, {}));
  Say(fmt::format("Starting a replacement for {}", id));
  const absl::StatusOr<Group> grown = AwaitGoal(orchestrator,
                                                {.role = role,
                                                 .count = count + 1,
                                                 .all_ready = true,
                                                 .need_not_be_ready = id,
                                                 .all_settled = true},
                                                deadline);
  if (absl::IsDeadlineExceeded(grown.status())) {
    BATON_RETURN_IF_ERROR(
        Annotate(orchestrator.Scale(role, count).status(),
                 "timed out, and could not withdraw the replacement"));
    return Withdrawn(grown.status(), before, id);
  }
  BATON_RETURN_IF_ERROR(grown.status());
  Change shrink{.role = role, .from = count + 1, .to = count};
  // It may have gone by itself, and been replaced too.
  if (const Member* member = grown->Find(id);
      member != nullptr && member->state != Member::State::kLeaving) {
    BATON_RETURN_IF_ERROR(
        Annotate(orchestrator.CheckRemovable(*grown, *member),
                 fmt::format("{} is now at {}", NameOf(role), count + 1)));
    shrink.remove = {*member};
  }
  return orchestrator.Make(*grown, shrink, {});
}

absl::StatusOr<Change> BeginDrain(Orchestrator& orchestrator,
                                  const Group& group, const Member& member,
                                  bool replace, const ChangeOptions& options,
                                  absl::Time deadline) {
  Change change{.role = group.role, .from = group.wanted, .to = group.wanted};
  if (member.state == Member::State::kLeaving) {
    if (replace) {
      return FailedPrecondition(
          "{} is draining already; for one more, use `baton scale {} {}`",
          member.id, NameOf(group.role), group.wanted + 1);
    }
    change.notes.push_back(member.id + " was draining already");
    return change;
  }
  const bool restarts = replace && group.numbered;
  if (!restarts)
    BATON_RETURN_IF_ERROR(orchestrator.CheckRemovable(group, member));
  if (orchestrator.CanReplace() && group.Staying() > group.wanted) {
    if (replace || member.state == Member::State::kReady) {
      return FailedPrecondition(
          "a {0} process waits for another to be ready and take over; `baton "
          "status` shows which, and `baton scale {0} {1}` gives that up",
          NameOf(group.role), group.wanted);
    }
    // The count does not include the one that `member` was to relieve.
    change.from = group.Staying();
    change.remove = {member};
    BATON_RETURN_IF_ERROR(orchestrator.Make(group, change, options));
    return change;
  }
  if (group.Staying() != group.wanted) {
    return FailedPrecondition(
        "{0} is still on its way from {1} to {2}; wait for it with `baton "
        "scale {0} {2}`",
        NameOf(group.role), group.Staying(), group.wanted);
  }
  change.remove = {member};
  if (!replace) --change.to;
  if (restarts) {
    change.notes.push_back(fmt::format(
        "{} drains first, and then starts again under that name", member.id));
  }
  const bool in_steps = replace && !restarts && !orchestrator.CanReplace();
  // Before the first of several steps, check that the last will be allowed.
  BATON_RETURN_IF_ERROR(orchestrator.Make(
      group, change,
      {.force = options.force, .dry_run = options.dry_run || in_steps}));
  if (in_steps && !options.dry_run) {
    BATON_RETURN_IF_ERROR(
        ReplaceInSteps(orchestrator, group, member.id, deadline));
  }
  return change;
}

Group GroupOf(const std::vector<KnownWorker>& workers, Role role) {
  Group group{.role = role};
  for (const KnownWorker& worker : workers) {
    if (worker.role == role && !worker.down) {
      group.members.push_back(worker.member);
    }
  }
  group.wanted = static_cast<int>(group.members.size());
  return group;
}

// For workers that were started by hand, or by some other supervisor.
absl::Status DrainThroughRouter(const RunOptions& options,
                                const std::string& id) {
  const absl::Time deadline = options.Deadline();
  BATON_ASSIGN_OR_RETURN(const RouterClient router,
                         RouterClient::Open(options.where.RouterOrDefault(),
                                            RouterService::kAdmin));
  const std::string target = "the router at " + router.address();
  BATON_ASSIGN_OR_RETURN(const std::vector<KnownWorker> workers,
                         ReadWorkers(router));
  std::vector<std::string> known;
  std::vector<KnownWorker> named;
  for (const KnownWorker& worker : workers) {
    if (worker.down) continue;
    known.push_back(worker.member.id);
    if (worker.member.id == id || worker.address == id) named.push_back(worker);
  }
  if (named.empty()) return Unknown(id, target, known);
  if (named.size() > 1) {
    return InvalidArgument(
        "several workers are named {}; give the address of one, such as {}", id,
        named.front().address);
  }
  const KnownWorker& worker = named.front();
  Group group = GroupOf(workers, worker.role);
  if (worker.role == Role::kDecode && !options.change.force &&
      worker.member.state == Member::State::kReady &&
      group.Count(Member::State::kReady) == 1) {
    return LastOne(worker.role);
  }
  if (!options.change.dry_run) {
    BATON_RETURN_IF_ERROR(
        router.DrainWorker(worker.address, options.change.force));
  }
  Outcome outcome(options, target, group,
                  {.role = worker.role,
                   .from = group.wanted,
                   .to = group.wanted - 1,
                   .remove = {worker.member},
                   .notes = {"whatever runs it may start it again; to remove a "
                             "pod for good, add --kubernetes"}});
  if (!outcome.should_wait()) return outcome.Report(absl::OkStatus());
  const absl::Status result = Await(
      [&]() -> absl::StatusOr<std::string> {
        BATON_ASSIGN_OR_RETURN(const auto now, ReadWorkers(router));
        const bool runs = std::ranges::any_of(now, [&](const KnownWorker& one) {
          return !one.down && one.incarnation == worker.incarnation;
        });
        return runs ? id + " to drain" : "";
      },
      deadline);
  if (result.ok()) {
    std::erase_if(group.members, [&](const Member& member) {
      return member.id == worker.member.id;
    });
    outcome.Settle(group);
  }
  return outcome.Report(result);
}

}  // namespace

absl::Status RunDrain(const RunOptions& options, const std::string& id,
                      bool replace) {
  const absl::Time deadline = options.Deadline();
  BATON_ASSIGN_OR_RETURN(const std::unique_ptr<Orchestrator> orchestrator,
                         Orchestrator::Open(options.where));
  const absl::StatusOr<Group> before = GroupOf(*orchestrator, id);
  if (absl::IsUnimplemented(before.status()) && !replace) {
    return DrainThroughRouter(options, id);
  }
  BATON_RETURN_IF_ERROR(before.status());
  BATON_ASSIGN_OR_RETURN(const Change change,
                         BeginDrain(*orchestrator, *before, *before->Find(id),
                                    replace, options.change, deadline));
  Outcome outcome(options, orchestrator->Name(), *before, change);
  if (!outcome.should_wait()) return outcome.Report(absl::OkStatus());
  const absl::StatusOr<Group> after = AwaitGoal(*orchestrator,
                                                {.role = change.role,
                                                 .count = change.to,
                                                 .all_ready = replace,
                                                 .none_leaving = true},
                                                deadline);
  if (absl::IsDeadlineExceeded(after.status()) && replace &&
      orchestrator->CanReplace()) {
    const absl::StatusOr<bool> withdrawn = Withdraw(*orchestrator, *before, id);
    BATON_RETURN_IF_ERROR(
        Annotate(withdrawn.status(),
                 "timed out, and could not withdraw the replacement"));
    if (*withdrawn) return Withdrawn(after.status(), *before, id);
  }
  if (!after.ok()) return outcome.Report(after.status());
  outcome.Settle(*after);
  const bool restarted = replace && before->numbered;
  if (restarted) outcome.AddRestarted(id);
  if (restarted || after->Find(id) == nullptr) {
    return outcome.Report(absl::OkStatus());
  }
  return outcome.Report(FailedPrecondition(
      "another was removed, and {} still runs; drain it with --replace", id));
}

}  // namespace baton::cli::scale
