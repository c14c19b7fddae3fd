// `baton top`.
#ifndef BATON_CLI_INCIDENT_TOP_H_
#define BATON_CLI_INCIDENT_TOP_H_

#include "absl/status/status.h"
#include "cli/router_client.h"

namespace baton::cli {

struct TopOptions {
  double interval = 1;
  int count = -1;  // Negative if it was not given.
};

// Fails if no router answers at first, or for the last of `count` frames. In
// between, a frame says so and the next tries again. Start no thread before it.
absl::Status RunTop(const RouterOptions& router, const TopOptions& options,
                    bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_INCIDENT_TOP_H_
