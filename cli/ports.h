#ifndef BATON_CLI_PORTS_H_
#define BATON_CLI_PORTS_H_

#include <string>

#include "absl/status/statusor.h"
#include "cli/descriptor.h"

namespace baton::cli {

// A TCP port kept for a child. The socket is bound but does not listen, so a
// server that sets SO_REUSEADDR can listen there, again and again, while the
// kernel gives the port to nobody who asks for a free one.
struct ReservedPort {
  Descriptor socket;
  int port = 0;
};

// Port 0 picks a free one. Fails with InvalidArgument if the host is not this
// machine, and with Unavailable if the port cannot be had.
absl::StatusOr<ReservedPort> ReservePort(const std::string& host, int port);

}  // namespace baton::cli

#endif  // BATON_CLI_PORTS_H_
