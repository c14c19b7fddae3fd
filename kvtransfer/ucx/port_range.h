// The TCP ports that UCX may listen on. Each link takes one.
#ifndef BATON_KVTRANSFER_UCX_PORT_RANGE_H_
#define BATON_KVTRANSFER_UCX_PORT_RANGE_H_

#include <string>

#include "absl/status/statusor.h"

namespace baton::kvtransfer {

inline constexpr char kPortRangeVariable[] = "UCX_TCP_PORT_RANGE";

struct PortRange {
  int first = 0;
  int last = 0;  // Included.
};

// From "FIRST-LAST".
absl::StatusOr<PortRange> ParsePortRange(const std::string& text);

// Fails if that variable names a range with no free port. UCX would try random
// ones for ever.
absl::Status CheckForFreePort();

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_PORT_RANGE_H_
