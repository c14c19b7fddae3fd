// Keeps a server's processes running, and stops them in order.
#ifndef BATON_CLI_SUPERVISOR_H_
#define BATON_CLI_SUPERVISOR_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "cli/process.h"

namespace baton::cli {

// In the order of draining: each still needs those after it.
enum class Role : uint8_t { kRouter, kDecode, kPrefill };

std::string_view NameOf(Role role);

struct ChildSpec {
  std::string name;
  Role role = Role::kRouter;
  CommandLine command;
  CommandLine first_arguments;  // Added to it, but not at a restart.
  Environment environment;
  std::vector<int> descriptors;  // That it inherits.
  // How long it may take to exit after SIGTERM.
  std::chrono::milliseconds patience{0};
};

struct ChildState {
  int pid = 0;           // 0 while it waits for a restart.
  std::string last_end;  // Such as "exited with status 1"; may be empty.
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
  // The same at the next Tend, which takes a failure as it does a crash.
  void Add(ChildSpec spec);

  // Empty for a name that is not, or is no longer, a child's.
  std::optional<ChildState> Find(const std::string& name) const;
  // These two are idempotent, and ignore such a name. A retired child is told
  // to end, killed if it outlasts its patience, and then forgotten.
  void Retire(const std::string& name);
  // Something else has told its present process to end, so Retire need not.
  void NoteStopping(const std::string& name);

  // An error that names a child that has ended, if one has.
  absl::Status CheckRunning();

  // Notices children that have ended, and restarts those whose pause is over.
  void Tend();

  // Retires one role after another. A stop signal meanwhile kills them all.
  void Drain();

 private:
  using Clock = std::chrono::steady_clock;

  struct Child {
    ChildSpec spec;
    std::unique_ptr<Process> process;  // Null while waiting to restart.
    Clock::time_point since;           // When it last started or ended.
    std::chrono::milliseconds delay{0};
    std::string last_end;
    bool stopping = false;
    bool retired = false;
    std::optional<Clock::time_point> kill_at;  // Once it is retired.
  };

  static absl::Status Launch(Child& child);
  static void ScheduleRestart(Child& child, const std::string& cause);
  static void Retire(Child& child);
  // Whether a retired child has ended.
  static bool HasGone(Child& child);
  void KillAll();

  std::vector<Child> children_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_SUPERVISOR_H_
