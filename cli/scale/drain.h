// `baton drain`: removes, or replaces, one process by name.
#ifndef BATON_CLI_SCALE_DRAIN_H_
#define BATON_CLI_SCALE_DRAIN_H_

#include <string>

#include "absl/status/status.h"
#include "cli/scale/outcome.h"

namespace baton::cli::scale {

absl::Status RunDrain(const RunOptions& options, const std::string& id,
                      bool replace);

}  // namespace baton::cli::scale

#endif  // BATON_CLI_SCALE_DRAIN_H_
