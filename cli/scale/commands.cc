#include "cli/scale/commands.h"

#include <memory>
#include <string>

#include "absl/strings/numbers.h"
#include "cli/scale/drain.h"
#include "cli/scale/orchestrator.h"
#include "cli/scale/outcome.h"
#include "cli/scale/wait.h"
#include "common/status.h"

namespace baton::cli {
namespace scale {
namespace {

constexpr int kMaxCount = 10'000;

struct Arguments {
  RunOptions options;
  std::string role;
  std::string count;
  std::string id;
  bool replace = false;
};

void AddRunFlags(Flags& flags, RunOptions& options) {
  flags.AddSwitch("--dry-run", options.change.dry_run,
                  "Check the change and show it, but do not make it");
  flags.AddSwitch("--force", options.change.force,
                  "Allow removing the last decode worker or router");
  flags.AddSwitch("--no-wait", options.no_wait,
                  "Return as soon as the change has begun");
  flags.Add("--timeout", options.timeout_seconds, 0.0, 86'400.0,
            "Seconds to wait for it to finish");
  flags.AddSwitch("--json", options.json, "Print JSON");
  AddOrchestratorFlags(flags, options.where);
}

absl::Status RunScale(const Arguments& arguments) {
  const RunOptions& options = arguments.options;
  const absl::Time deadline = options.Deadline();
  BATON_ASSIGN_OR_RETURN(const Role role, ParseRole(arguments.role));
  int count = 0;
  // "+1" would read as one more.
  if (arguments.count.starts_with('+') ||
      !absl::SimpleAtoi(arguments.count, &count) || count < 0 ||
      count > kMaxCount) {
    return InvalidArgument(
        "cannot scale {} to {}; give how many there should be, from 0 to {}",
        arguments.role, arguments.count, kMaxCount);
  }
  BATON_ASSIGN_OR_RETURN(const std::unique_ptr<Orchestrator> orchestrator,
                         Orchestrator::Open(options.where));
  BATON_ASSIGN_OR_RETURN(const Group before, orchestrator->Read(role));
  BATON_ASSIGN_OR_RETURN(const Change change,
                         orchestrator->Scale(before, count, options.change));
  Outcome outcome(options, orchestrator->Name(), before, change);
  if (!outcome.should_wait()) return outcome.Report(absl::OkStatus());
  const absl::StatusOr<Group> after =
      AwaitGoal(*orchestrator,
                {.role = role,
                 .count = count,
                 .all_ready = count >= change.from,
                 .none_leaving = count <= change.from},
                deadline);
  if (after.ok()) outcome.Settle(*after);
  return outcome.Report(after.status());
}

// A router that no `baton up` runs is a refusal, by the exit statuses.
absl::Status AsRefusal(const absl::Status& status) {
  return absl::IsUnimplemented(status)
             ? FailedPrecondition("{}", MessageOf(status))
             : status;
}

}  // namespace
}  // namespace scale

void AddScaleCommands(Flags& root, Commands& commands) {
  const auto arguments = std::make_shared<scale::Arguments>();

  Flags resize =
      root.Subcommand("scale", "Set how many workers or routers there are");
  resize.AddChoice("role", arguments->role, {"prefill", "decode", "router"},
                   "What to scale");
  resize.Require("role");
  resize.AddRequired("count", arguments->count, "How many there should be");
  scale::AddRunFlags(resize, arguments->options);
  commands.push_back({resize, [arguments] {
                        return scale::AsRefusal(scale::RunScale(*arguments));
                      }});

  Flags drain = root.Subcommand(
      "drain", "Let one worker or router finish its work, and remove it");
  drain.AddRequired("id", arguments->id, "Its id, which is its pod's name");
  drain.AddSwitch("--replace", arguments->replace,
                  "Start a fresh one first, and keep the count");
  scale::AddRunFlags(drain, arguments->options);
  commands.push_back({drain, [arguments] {
                        return scale::AsRefusal(
                            scale::RunDrain(arguments->options, arguments->id,
                                            arguments->replace));
                      }});
}

}  // namespace baton::cli
