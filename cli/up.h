#ifndef BATON_CLI_UP_H_
#define BATON_CLI_UP_H_

#include "absl/status/status.h"
#include "cli/server_options.h"

namespace baton::cli {

// Runs routers and their workers until SIGTERM or SIGINT. Call it from the main
// thread, before any other exists. However it ends, no child is left.
absl::Status RunUp(const ServerOptions& options);

}  // namespace baton::cli

#endif  // BATON_CLI_UP_H_
