// `baton status`.
#ifndef BATON_CLI_STATUS_H_
#define BATON_CLI_STATUS_H_

#include <string>

#include "absl/status/status.h"
#include "cli/router_client.h"

namespace baton::cli {

std::string StatusTable(const v1::GetStatusResponse& report);
std::string StatusJson(const v1::GetStatusResponse& report);

// Succeeds if the router answered, whether or not it is healthy.
absl::Status RunStatus(const std::string& router, bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_STATUS_H_
