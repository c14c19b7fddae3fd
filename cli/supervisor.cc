#include "cli/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/log.h"
#include "common/signals.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kFirstDelay{100};
constexpr milliseconds kLongestDelay{10'000};
// A child that ran this long is not in a crash loop.
constexpr milliseconds kStableUptime{60'000};
constexpr milliseconds kDrainPoll{10};

}  // namespace

std::string_view NameOf(Role role) {
  if (role == Role::kRouter) return "router";
  return role == Role::kPrefill ? "prefill" : "decode";
}

milliseconds RestartDelay(milliseconds previous, milliseconds uptime) {
  if (uptime >= kStableUptime) return kFirstDelay;
  return std::clamp(2 * previous, kFirstDelay, kLongestDelay);
}

Supervisor::~Supervisor() { KillAll(); }

absl::Status Supervisor::Start(ChildSpec spec) {
  Child child{.spec = std::move(spec)};
  BATON_RETURN_IF_ERROR(Launch(child));
  children_.push_back(std::move(child));
  return absl::OkStatus();
}

void Supervisor::Add(ChildSpec spec) {
  children_.push_back({.spec = std::move(spec), .since = Clock::now()});
}

absl::Status Supervisor::Launch(Child& child) {
  child.since = Clock::now();
  CommandLine command = child.spec.command;
  for (std::string& word : std::exchange(child.spec.first_arguments, {}))
    command.push_back(std::move(word));
  // Libraries such as UCX log to standard output, which is `up`'s alone.
  BATON_ASSIGN_OR_RETURN(child.process, Process::Start(command, STDERR_FILENO,
                                                       child.spec.environment,
                                                       child.spec.descriptors));
  return absl::OkStatus();
}

std::optional<ChildState> Supervisor::Find(const std::string& name) const {
  for (const Child& child : children_) {
    if (child.spec.name != name) continue;
    return ChildState{child.process ? child.process->pid() : 0, child.last_end};
  }
  return std::nullopt;
}

void Supervisor::NoteStopping(const std::string& name) {
  for (Child& child : children_) {
    if (child.spec.name == name) child.stopping = true;
  }
}

void Supervisor::Retire(const std::string& name) {
  for (Child& child : children_) {
    if (child.spec.name == name) Retire(child);
  }
}

void Supervisor::Retire(Child& child) {
  child.retired = true;
  if (child.kill_at || !child.process) return;
  child.kill_at = Clock::now() + child.spec.patience;
  // A second signal would cut its drain short.
  if (!child.stopping) child.process->Signal(SIGTERM);
  child.process->Signal(SIGCONT);  // A stopped process cannot drain.
}

bool Supervisor::HasGone(Child& child) {
  if (!child.retired) return false;
  if (!child.process) return true;
  if (const std::optional<Exit>& exit = child.process->Poll()) {
    (exit->success ? LogInfo : LogWarning)("{} {}", child.spec.name,
                                           exit->description);
    return true;
  }
  if (child.kill_at && Clock::now() >= *child.kill_at) {
    LogWarning("{} did not drain in time; killing it", child.spec.name);
    child.process->Signal(SIGKILL);
    child.kill_at = Clock::time_point::max();
  }
  return false;
}

absl::Status Supervisor::CheckRunning() {
  for (Child& child : children_) {
    if (!child.process) return Unavailable("{} has ended", child.spec.name);
    if (const std::optional<Exit>& exit = child.process->Poll()) {
      return Unavailable("{} {}", child.spec.name, exit->description);
    }
  }
  return absl::OkStatus();
}

void Supervisor::ScheduleRestart(Child& child, const std::string& cause) {
  const Clock::time_point now = Clock::now();
  child.delay = RestartDelay(
      child.delay, std::chrono::duration_cast<milliseconds>(now - child.since));
  LogWarning("{} {}; restarting it in {:.1f} s", child.spec.name, cause,
             std::chrono::duration<double>(child.delay).count());
  child.since = now;
  child.last_end = cause;
  child.stopping = false;
  child.process.reset();
}

void Supervisor::Tend() {
  std::erase_if(children_, HasGone);
  for (Child& child : children_) {
    if (child.retired) continue;
    if (child.process) {
      if (const std::optional<Exit> exit = child.process->Poll()) {
        ScheduleRestart(child, exit->description);
      }
    } else if (Clock::now() >= child.since + child.delay) {
      if (const absl::Status status = Launch(child); !status.ok()) {
        ScheduleRestart(child,
                        fmt::format("did not start ({})", MessageOf(status)));
      }
    }
  }
}

void Supervisor::Drain() {
  for (const Role role : {Role::kRouter, Role::kDecode, Role::kPrefill}) {
    const auto has_role = [role](const Child& child) {
      return child.spec.role == role;
    };
    for (Child& child : children_) {
      if (has_role(child)) Retire(child);
    }
    while (std::ranges::any_of(children_, has_role)) {
      if (WaitForStopSignal(kDrainPoll)) {
        LogWarning("second signal: killing every process");
        return KillAll();
      }
      std::erase_if(children_, HasGone);
    }
  }
}

void Supervisor::KillAll() {
  // Signal all before waiting for any: freeing a GPU's memory takes a while.
  for (const Child& child : children_) {
    if (child.process) child.process->Signal(SIGKILL);
  }
  children_.clear();
}

}  // namespace baton::cli
