#include "cli/scale/wait.h"

#include <algorithm>
#include <cstdio>
#include <vector>

#include "absl/time/clock.h"
#include "cli/scale/outcome.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::cli::scale {
namespace {

constexpr absl::Duration kSilence = absl::Seconds(30);

std::string Doing(const Member& member) {
  const char* doing = member.state == Member::State::kLeaving ? "to drain"
                      : member.state == Member::State::kUnscheduled
                          ? "to get a node"
                          : "to be ready";
  return member.problem.empty()
             ? fmt::format("{} {}", member.id, doing)
             : fmt::format("{} {} ({})", member.id, doing, member.problem);
}

// Empty if the goal is met.
std::string Awaited(const Group& group, const Goal& goal) {
  std::vector<std::string> parts;
  for (const Member& member : group.members) {
    const bool awaited = member.state == Member::State::kLeaving
                             ? goal.none_leaving
                             : member.state != Member::State::kReady &&
                                   goal.all_ready &&
                                   member.id != goal.need_not_be_ready;
    if (awaited) parts.push_back(Doing(member));
  }
  if (const int missing = goal.count - group.Staying(); missing > 0) {
    parts.push_back(fmt::format("{} more to be created", missing) +
                    (group.problem.empty() ? "" : " (" + group.problem + ")"));
  } else if (missing < 0) {
    parts.push_back(fmt::format("{} to be removed", -missing));
  }
  if (parts.empty() && goal.all_settled && group.unsettled > 0) {
    return "the Deployment's minReadySeconds to pass";
  }
  return ShortList(parts);
}

}  // namespace

void Say(const std::string& text) {
  std::fprintf(stderr, "%s\n", OneLine(text).c_str());
}

absl::Status Await(const std::function<absl::StatusOr<std::string>()>& awaited,
                   absl::Time deadline) {
  std::string last;
  absl::Time answered = absl::Now();
  for (absl::Duration pause = absl::Milliseconds(20);;
       pause = std::min(pause * 1.25, absl::Seconds(1))) {
    const absl::StatusOr<std::string> answer = awaited();
    if (answer.ok()) {
      if (answer->empty()) return absl::OkStatus();
      answered = absl::Now();
      if (*answer != last) Say("Waiting for " + *answer);
      last = *answer;
    } else if (!(absl::IsUnavailable(answer.status()) ||
                 absl::IsCancelled(answer.status())) ||
               absl::Now() > std::min(answered + kSilence, deadline)) {
      return Annotate(answer.status(), "lost sight of the change");
    }
    if (absl::Now() > deadline) {
      return DeadlineExceeded("timed out waiting for {}", last);
    }
    absl::SleepFor(pause);
  }
}

absl::StatusOr<Group> AwaitGoal(Orchestrator& orchestrator, const Goal& goal,
                                absl::Time deadline) {
  Group group;
  BATON_RETURN_IF_ERROR(Await(
      [&]() -> absl::StatusOr<std::string> {
        BATON_ASSIGN_OR_RETURN(group, orchestrator.Read(goal.role));
        return group.wanted == goal.count ? Awaited(group, goal) : "";
      },
      deadline));
  if (group.wanted == goal.count) return group;
  return ChangedMeanwhile(goal.role, group.wanted);
}

}  // namespace baton::cli::scale
