// `baton requests`, `trace` and `cancel`. A request is known only to the router
// that it came through, so each asks them all.
#ifndef BATON_CLI_INCIDENT_REQUESTS_H_
#define BATON_CLI_INCIDENT_REQUESTS_H_

#include <string>

#include "absl/status/status.h"
#include "cli/router_client.h"

namespace baton::cli {

// If only some routers answer, it prints their requests and then fails.
absl::Status RunRequests(const RouterOptions& options, bool json);

// These are NotFound only if every router has said so.
absl::Status RunTrace(const RouterOptions& options, const std::string& id,
                      bool json);
absl::Status RunCancel(const RouterOptions& options, const std::string& id,
                       bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_INCIDENT_REQUESTS_H_
