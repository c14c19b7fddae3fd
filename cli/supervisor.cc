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

absl::Status Supervisor::Launch(Child& child) {
  child.since = Clock::now();
  // Libraries such as UCX log to standard output, which is `up`'s alone.
  BATON_ASSIGN_OR_RETURN(child.process,
                         Process::Start(child.spec.command, STDERR_FILENO,
                                        child.spec.environment));
  return absl::OkStatus();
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
  child.process.reset();
}

void Supervisor::RestartEnded() {
  for (Child& child : children_) {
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

void Supervisor::Drain(milliseconds patience) {
  for (const Role role : {Role::kRouter, Role::kDecode, Role::kPrefill}) {
    if (!DrainRole(role, patience)) {
      LogWarning("second signal: killing every process");
      break;
    }
  }
  KillAll();
}

bool Supervisor::DrainRole(Role role, milliseconds patience) {
  std::vector<Child*> draining;
  for (Child& child : children_) {
    if (child.spec.role != role || !child.process) continue;
    child.process->Signal(SIGTERM);
    child.process->Signal(SIGCONT);  // A stopped process cannot drain.
    draining.push_back(&child);
  }
  const Clock::time_point deadline = Clock::now() + patience;
  for (Child* child : draining) {
    while (!child->process->Poll() && Clock::now() < deadline) {
      if (WaitForStopSignal(kDrainPoll)) return false;
    }
    const std::optional<Exit>& exit = child->process->Poll();
    if (!exit) {
      LogWarning("{} did not drain in time; killing it", child->spec.name);
    } else if (!exit->success) {
      LogWarning("{} {}", child->spec.name, exit->description);
    }
    child->process.reset();
  }
  return true;
}

void Supervisor::KillAll() {
  // Signal all before waiting for any: freeing a GPU's memory takes a while.
  for (const Child& child : children_) {
    if (child.process) child.process->Signal(SIGKILL);
  }
  children_.clear();
}

}  // namespace baton::cli
