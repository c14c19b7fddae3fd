// Child processes that cannot outlive this one.
#ifndef BATON_CLI_PROCESS_H_
#define BATON_CLI_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::cli {

// The program's path, then its arguments. No shell sees them.
using CommandLine = std::vector<std::string>;

// Variables that a child gets on top of this process's, by name.
using Environment = std::map<std::string, std::string>;

struct Exit {
  bool success = false;
  std::string description;  // Such as "exited with status 1".
};

// A child in a process group of its own, so that Ctrl-C does not reach it.
// The kernel kills it when the thread that started it ends, however that
// happens: use the main thread. Destruction kills it and waits.
class Process {
 public:
  // The child reads nothing, and shares standard error with this process.
  // `output` becomes its standard output. Of the other descriptors it gets only
  // `shared`, under the same numbers.
  static absl::StatusOr<std::unique_ptr<Process>> Start(
      const CommandLine& command, int output,
      const Environment& environment = {}, const std::vector<int>& shared = {});

  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  // Does nothing once the child has ended.
  void Signal(int signal) const;
  // How it ended, if it has. Does not wait.
  const std::optional<Exit>& Poll();

 private:
  explicit Process(pid_t pid) : pid_(pid) {}

  const pid_t pid_;
  std::optional<Exit> exit_;
};

// Runs a command that prints a line or two, and returns what it printed.
absl::StatusOr<std::string> OutputOf(const CommandLine& command,
                                     std::chrono::milliseconds timeout);

// The path of a program installed beside this one.
absl::StatusOr<std::string> SiblingProgram(const std::string& name);

}  // namespace baton::cli

#endif  // BATON_CLI_PROCESS_H_
