// Tells UCX and NCCL where other workers can reach this one.
#ifndef BATON_WORKER_NETWORK_H_
#define BATON_WORKER_NETWORK_H_

#include "absl/status/status.h"
#include "worker/options.h"

namespace baton {

// They take this only from the environment, so call it before any thread
// starts. The operator's own variables win. An error names the flag.
absl::Status ConfigureNetwork(const WorkerOptions& options);

}  // namespace baton

#endif  // BATON_WORKER_NETWORK_H_
