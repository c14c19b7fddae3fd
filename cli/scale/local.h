// Scales the processes of a `baton up`, through one of its routers.
#ifndef BATON_CLI_SCALE_LOCAL_H_
#define BATON_CLI_SCALE_LOCAL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cli/router_client.h"
#include "cli/scale/orchestrator.h"

namespace baton::cli::scale {

// Its calls fail with Unimplemented if no `baton up` runs the router.
absl::StatusOr<std::unique_ptr<Orchestrator>> OpenLocal(
    const RouterOptions& options);

}  // namespace baton::cli::scale

#endif  // BATON_CLI_SCALE_LOCAL_H_
