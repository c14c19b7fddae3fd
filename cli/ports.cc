#include "cli/ports.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace baton::cli {
namespace {

int BoundPort(int socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  BATON_CHECK(
      getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  return ntohs(address.ss_family == AF_INET6
                   ? reinterpret_cast<sockaddr_in6*>(&address)->sin6_port
                   : reinterpret_cast<sockaddr_in*>(&address)->sin_port);
}

}  // namespace

absl::StatusOr<ReservedPort> ReservePort(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* addresses = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(),
                                    &hints, &addresses)) {
    return InvalidArgument("cannot resolve '{}': {}", host,
                           gai_strerror(error));
  }
  const absl::Cleanup release = [addresses] { freeaddrinfo(addresses); };

  // A name may have addresses of a family that this machine has turned off.
  for (const addrinfo* address = addresses; address != nullptr;
       address = address->ai_next) {
    Descriptor fd(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    if (fd.valid() &&
        setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(fd.get(), address->ai_addr, address->ai_addrlen) == 0) {
      const int bound = BoundPort(fd.get());
      return ReservedPort{.socket = std::move(fd), .port = bound};
    }
    if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT) {
      return Unavailable("cannot listen on port {} of {}: {}", port, host,
                         std::strerror(errno));
    }
  }
  return InvalidArgument("'{}' is not an address of this machine", host);
}

}  // namespace baton::cli
