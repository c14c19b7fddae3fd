// Preloaded into a worker, this sends each connection that it makes to
// 127.0.0.1 to the port in BATON_TEST_RELAY_PORT instead. The first two bytes
// tell the relay (relay.py) which port was meant.
#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace {

// Null unless the address is 127.0.0.1, which gRPC spells as IPv6.
in_port_t* LoopbackPort(sockaddr_storage& address) {
  const in_addr_t loopback = htonl(INADDR_LOOPBACK);
  if (address.ss_family == AF_INET) {
    auto& v4 = reinterpret_cast<sockaddr_in&>(address);
    if (v4.sin_addr.s_addr == loopback) return &v4.sin_port;
  } else if (address.ss_family == AF_INET6) {
    auto& v6 = reinterpret_cast<sockaddr_in6&>(address);
    if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr) &&
        v6.sin6_addr.s6_addr32[3] == loopback) {
      return &v6.sin6_port;
    }
  }
  return nullptr;
}

bool IsStream(int fd) {
  int type = 0;
  socklen_t length = sizeof(type);
  return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) == 0 &&
         type == SOCK_STREAM;
}

}  // namespace

extern "C" int connect(int fd, const sockaddr* address, socklen_t length) {
  const auto real =
      reinterpret_cast<decltype(&connect)>(dlsym(RTLD_NEXT, "connect"));
  const char* relay = std::getenv("BATON_TEST_RELAY_PORT");
  sockaddr_storage detour{};
  if (length <= sizeof(detour)) std::memcpy(&detour, address, length);
  in_port_t* port = LoopbackPort(detour);
  if (relay == nullptr || port == nullptr || !IsStream(fd)) {
    return real(fd, address, length);
  }

  const in_port_t meant = std::exchange(*port, htons(std::atoi(relay)));
  // The port has to be sent before the caller sends anything.
  const int flags = fcntl(fd, F_GETFL);
  fcntl(fd, F_SETFL, flags & ~O_NONBLOCK);
  const bool sent =
      real(fd, reinterpret_cast<sockaddr*>(&detour), length) == 0 &&
      send(fd, &meant, sizeof(meant), MSG_NOSIGNAL) == sizeof(meant);
  const int error = errno;
  fcntl(fd, F_SETFL, flags);
  errno = error;
  return sent ? 0 : -1;
}
