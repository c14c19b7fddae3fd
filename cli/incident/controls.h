// `baton cache flush` and `baton log-level`. An empty id means every process.
// If some cannot be reached, each prints what the rest did and then fails.
#ifndef BATON_CLI_INCIDENT_CONTROLS_H_
#define BATON_CLI_INCIDENT_CONTROLS_H_

#include <string>

#include "absl/status/status.h"
#include "cli/router_client.h"

namespace baton::cli {

absl::Status RunCacheFlush(const RouterOptions& options,
                           const std::string& worker_id, bool json);

// An empty `level` changes nothing.
absl::Status RunLogLevel(const RouterOptions& options, const std::string& id,
                         const std::string& level, bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_INCIDENT_CONTROLS_H_
