// What `baton scale` and `baton drain` are asked, and what they report.
#ifndef BATON_CLI_SCALE_OUTCOME_H_
#define BATON_CLI_SCALE_OUTCOME_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cli/scale/orchestrator.h"

namespace baton::cli::scale {

struct RunOptions {
  OrchestratorOptions where;
  ChangeOptions change;
  bool no_wait = false;
  double timeout_seconds = 600;
  bool json = false;

  // Counted from now.
  absl::Time Deadline() const;
};

// Follows a change that has been made, or only checked, to its end.
class Outcome {
 public:
  // `options` must outlive it. Says what is under way, and the change's notes.
  Outcome(const RunOptions& options, std::string target, Group before,
          Change change);

  bool should_wait() const;
  // Notes that the change is done, and who came and went.
  void Settle(const Group& after);
  // After Settle, for a member that was replaced under its own name.
  void AddRestarted(const std::string& id);

  // Prints the outcome, and returns `result`. After a failure it prints only
  // with --json.
  absl::Status Report(const absl::Status& result) const;

 private:
  std::string Text() const;
  std::string Json() const;

  const RunOptions& options_;
  std::string target_;
  Group before_;
  Change change_;
  bool done_ = false;
  std::vector<std::string> added_;
  std::vector<std::string> removed_;
};

// The first few, and how many more there are.
std::string ShortList(std::vector<std::string> items);

}  // namespace baton::cli::scale

#endif  // BATON_CLI_SCALE_OUTCOME_H_
