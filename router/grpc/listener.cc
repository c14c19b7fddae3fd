#include "router/grpc/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "common/addresses.h"
#include "common/log.h"
#include "common/status.h"

namespace baton::router {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr std::chrono::milliseconds kAcceptRetry(100);
// Counting takes a system call for each connection.
constexpr std::chrono::microseconds kRestPerCounted(5);

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

ino_t InodeOf(int socket) {
  struct stat info{};
  return fstat(socket, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

in_port_t& PortOf(sockaddr_storage& address) {
  return address.ss_family == AF_INET6
             ? reinterpret_cast<sockaddr_in6&>(address).sin6_port
             : reinterpret_cast<sockaddr_in&>(address).sin_port;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(
    const std::string& host, int port) {
  std::unique_ptr<Listener> listener(new Listener);
  listener->port_ = port;
  // To gRPC's servers, either wildcard means both families.
  const bool wildcard = host == "0.0.0.0" || host == "::";
  int error = 0;
  for (const std::string& name : wildcard
                                     ? std::vector<std::string>{"0.0.0.0", "::"}
                                     : std::vector{host}) {
    BATON_ASSIGN_OR_RETURN(const auto list, ResolveHost(name, port));
    for (const addrinfo* at = list.get(); at != nullptr; at = at->ai_next) {
      if (error == EADDRINUSE && listener->sockets_.empty()) break;
      error = listener->Listen(*at);
    }
  }
  // One will do: an address may be listed twice, or its family turned off.
  if (!listener->sockets_.empty()) return listener;
  return Unavailable("cannot listen on port {} of {}: {}", port, host,
                     std::strerror(error));
}

Listener::~Listener() {
  thread_.request_stop();
  for (const pollfd& socket : sockets_) shutdown(socket.fd, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
  for (const pollfd& socket : sockets_) close(socket.fd);
}

int Listener::Listen(const addrinfo& address) {
  const int fd = socket(address.ai_family, SOCK_STREAM | kSocketFlags, 0);
  if (fd < 0) return errno;
  SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.ai_family == AF_INET6)
    SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  sockaddr_storage storage{};
  std::memcpy(&storage, address.ai_addr, address.ai_addrlen);
  PortOf(storage) = htons(port_);
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = address.ai_addrlen;
  if (bind(fd, bound, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
      getsockname(fd, bound, &size) != 0) {
    const int error = errno;
    close(fd);
    return error;
  }
  port_ = ntohs(PortOf(storage));
  sockets_.push_back({.fd = fd, .events = POLLIN});
  return 0;
}

void Listener::Start(size_t limit, Adopt adopt) {
  thread_ = std::jthread(
      [this, limit, adopt = std::move(adopt)](const std::stop_token& stop) {
        std::vector<pollfd> polled = sockets_;
        while (!stop.stop_requested()) {
          if (poll(polled.data(), polled.size(), kAcceptRetry.count()) <= 0) {
            continue;
          }
          for (const pollfd& socket : polled) {
            if (socket.revents == POLLIN) Accept(socket.fd, limit, adopt);
          }
        }
      });
}

void Listener::Accept(int listening, size_t limit, const Adopt& adopt) {
  const int connection = accept4(listening, nullptr, nullptr, kSocketFlags);
  if (connection < 0) {
    const int error = errno;
    if (error == EAGAIN || error == ECONNABORTED || error == EINVAL) return;
    // Out of descriptors, most likely: trying again at once would spin.
    LogWarning("cannot accept a gRPC connection: {}", std::strerror(error));
    return std::this_thread::sleep_for(kAcceptRetry);
  }
  adopted_.erase(connection);
  if (!HasRoom(limit)) {
    close(connection);
    return;
  }
  SetOption(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  adopted_[connection] = InodeOf(connection);
  adopt(listening, connection);
}

bool Listener::HasRoom(size_t limit) {
  const auto now = std::chrono::steady_clock::now();
  if (adopted_.size() >= limit && now >= next_count_) {
    std::erase_if(adopted_, [](const auto& entry) {
      return InodeOf(entry.first) != entry.second;
    });
    next_count_ = now + kRestPerCounted * std::ssize(adopted_);
  }
  return adopted_.size() < limit;
}

}  // namespace baton::router
