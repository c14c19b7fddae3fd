// Scales Deployments and LeaderWorkerSets on Kubernetes.
#ifndef BATON_CLI_SCALE_CLUSTER_H_
#define BATON_CLI_SCALE_CLUSTER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cli/scale/orchestrator.h"

namespace baton::cli::scale {

// It finds them by their labels. Read fails with NotFound if a role
// has none.
absl::StatusOr<std::unique_ptr<Orchestrator>> OpenCluster(
    const OrchestratorOptions& options);

}  // namespace baton::cli::scale

#endif  // BATON_CLI_SCALE_CLUSTER_H_
