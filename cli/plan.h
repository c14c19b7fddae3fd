// `baton plan`.
#ifndef BATON_CLI_PLAN_H_
#define BATON_CLI_PLAN_H_

#include "absl/status/status.h"
#include "cli/server_options.h"

namespace baton::cli {

// Prints the cache layout that `baton up` would use, from the configs alone.
absl::Status RunPlan(const ServerOptions& options, bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_PLAN_H_
