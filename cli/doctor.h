// `baton doctor`.
#ifndef BATON_CLI_DOCTOR_H_
#define BATON_CLI_DOCTOR_H_

#include <string>

#include "absl/status/status.h"

namespace baton::cli {

// Fails, after printing the report, if a worker or a link is not usable.
absl::Status RunDoctor(const std::string& router, bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_DOCTOR_H_
