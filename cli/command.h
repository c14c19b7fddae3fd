// How an operator's subcommand joins `baton`.
#ifndef BATON_CLI_COMMAND_H_
#define BATON_CLI_COMMAND_H_

#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "common/flags.h"

namespace baton::cli {

struct Command {
  Flags flags;
  // It owns what the flags are parsed into.
  std::function<absl::Status()> run;
};
using Commands = std::vector<Command>;

// The exit status of such a command.
inline int ExitStatusOf(const absl::Status& result) {
  switch (result.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
      return 2;
    case absl::StatusCode::kUnavailable:
      return 3;
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return 4;
    case absl::StatusCode::kNotFound:
      return 5;
    case absl::StatusCode::kFailedPrecondition:
      return 6;
    case absl::StatusCode::kDeadlineExceeded:
      return 7;
    default:
      return 1;
  }
}

}  // namespace baton::cli

#endif  // BATON_CLI_COMMAND_H_
