// `baton doctor`.
#ifndef BATON_CLI_DOCTOR_H_
#define BATON_CLI_DOCTOR_H_

#include "absl/status/status.h"
#include "cli/router_client.h"

namespace baton::cli {

// Fails, after printing the report, if a worker or a link is not usable.
absl::Status RunDoctor(const RouterOptions& router, bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_DOCTOR_H_
