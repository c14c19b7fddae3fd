// Keeps a server's processes running, and stops them in order.
#ifndef BATON_CLI_SUPERVISOR_H_
#define BATON_CLI_SUPERVISOR_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/process.h"

namespace baton::cli {

// In the order of draining: each still needs those after it.
enum class Role : uint8_t { kRouter, kDecode, kPrefill };

struct ChildSpec {
  std::string name;
  Role role = Role::kRouter;
  CommandLine command;
  Environment environment;
};

// The pause before a restart, given the previous pause (zero at first) and
// how long the child then ran.
std::chrono::milliseconds RestartDelay(std::chrono::milliseconds previous,
                                       std::chrono::milliseconds uptime);

// For the main thread only, after BlockStopSignals. Destruction kills every
// child that is left.
class Supervisor {
 public:
  Supervisor() = default;
  ~Supervisor();

  absl::Status Start(ChildSpec spec);

  // An error that names a child that has ended, if one has.
  absl::Status CheckRunning();

  // Notices children that have ended, and restarts those whose pause is over.
  void RestartEnded();

  // Sends SIGTERM to one role after another, and gives each `patience` to exit
  // before killing it. A stop signal meanwhile kills them all.
  void Drain(std::chrono::milliseconds patience);

 private:
  using Clock = std::chrono::steady_clock;

  struct Child {
    ChildSpec spec;
    std::unique_ptr<Process> process;  // Null while waiting to restart.
    Clock::time_point since;           // When it last started or ended.
    std::chrono::milliseconds delay{0};
  };

  static absl::Status Launch(Child& child);
  static void ScheduleRestart(Child& child, const std::string& cause);
  // False if a stop signal cut it short.
  bool DrainRole(Role role, std::chrono::milliseconds patience);
  void KillAll();

  std::vector<Child> children_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_SUPERVISOR_H_
