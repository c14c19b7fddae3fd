// Decides from a router's reports whether a starting server will come up.
#ifndef BATON_CLI_STARTUP_H_
#define BATON_CLI_STARTUP_H_

#include <chrono>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "baton/v1/admin.pb.h"

namespace baton::cli {

class StartupWatch {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // How long each may keep failing. A ready worker's problem is permanent,
  // unless it is one slow answer.
  static constexpr std::chrono::seconds kWorkerPatience{3};
  static constexpr std::chrono::seconds kLinkPatience{60};

  // What the server is still waiting for, or an empty string once it is
  // healthy. An error means that waiting longer will not help.
  absl::StatusOr<std::string> Observe(const v1::GetStatusResponse& report,
                                      Time now);

 private:
  // How long `name` has been failing without a break.
  Time::duration FailedFor(const std::string& name, bool failing, Time now);

  std::map<std::string, Time> failing_since_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_STARTUP_H_
