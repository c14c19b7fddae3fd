#include "kvtransfer/ucx/port_range.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "common/status.h"

namespace baton::kvtransfer {
namespace {

constexpr int kMaxPort = 65535;

// Like UCX it does without SO_REUSEADDR, so a port in TIME_WAIT is not free.
template <typename Address>
bool IsTaken(int family, const Address& any) {
  const int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return false;
  const bool taken =
      bind(fd, reinterpret_cast<const sockaddr*>(&any), sizeof(any)) != 0 &&
      errno == EADDRINUSE;
  close(fd);
  return taken;
}

bool IsFree(int port) {
  const in_port_t wire = htons(port);
  return !IsTaken(AF_INET,
                  sockaddr_in{.sin_family = AF_INET, .sin_port = wire}) &&
         !IsTaken(AF_INET6,
                  sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = wire});
}

}  // namespace

absl::StatusOr<PortRange> ParsePortRange(const std::string& text) {
  const size_t dash = text.find('-');
  PortRange range;
  if (dash == std::string::npos ||
      !absl::SimpleAtoi(text.substr(0, dash), &range.first) ||
      !absl::SimpleAtoi(text.substr(dash + 1), &range.last) ||
      range.first < 1 || range.first > range.last || range.last > kMaxPort) {
    return InvalidArgument("'{}' is not FIRST-LAST, with ports from 1 to {}",
                           text, kMaxPort);
  }
  return range;
}

absl::Status CheckForFreePort() {
  const char* text = std::getenv(kPortRangeVariable);
  if (text == nullptr) return absl::OkStatus();
  const absl::StatusOr<PortRange> range = ParsePortRange(text);
  if (!range.ok()) return absl::OkStatus();  // UCX has other forms too.
  for (int port = range->first; port <= range->last; ++port) {
    if (IsFree(port)) return absl::OkStatus();
  }
  return Unavailable(
      "no port of --ucx-port-range {} is free: each link takes one, and keeps "
      "it for a minute after it ends",
      text);
}

}  // namespace baton::kvtransfer
