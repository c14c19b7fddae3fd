#include "common/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/addresses.h"
#include "common/log.h"
#include "common/status.h"

namespace baton {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr std::chrono::milliseconds kAcceptRetry(100);

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

in_port_t& PortOf(sockaddr_storage& address) {
  return address.ss_family == AF_INET6
             ? reinterpret_cast<sockaddr_in6&>(address).sin6_port
             : reinterpret_cast<sockaddr_in&>(address).sin_port;
}

int BoundPort(int socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(PortOf(address));
}

bool IsListening(int socket) {
  int listening = 0;
  socklen_t size = sizeof(listening);
  getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size);
  return listening != 0;
}

void Accept(int listening, const Listener::Adopt& adopt) {
  const int connection = accept4(listening, nullptr, nullptr, kSocketFlags);
  if (connection >= 0) {
    SetOption(connection, IPPROTO_TCP, TCP_NODELAY, 1);
    return adopt(listening, connection);
  }
  const int error = errno;
  if (error == EAGAIN || error == ECONNABORTED || error == EINTR) return;
  // Out of descriptors, most likely: trying again at once would spin.
  LogWarning("cannot accept a connection on port {}: {}", BoundPort(listening),
             std::strerror(error));
  std::this_thread::sleep_for(kAcceptRetry);
}

}  // namespace

Listener::Listener() : wake_(eventfd(0, EFD_CLOEXEC)) {
  BATON_CHECK(wake_ >= 0);
}

Listener::~Listener() {
  Stop();
  for (const int socket : sockets_) close(socket);
  close(wake_);
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(
    const std::string& host, int port, AnyIpv4 any) {
  std::unique_ptr<Listener> listener(new Listener);
  listener->host_ = host;
  listener->port_ = port;
  const bool everywhere = host == "::" || host == "[::]" ||
                          (host == "0.0.0.0" && any == AnyIpv4::kBothFamilies);
  std::set<std::string> seen;  // A name may list an address twice.
  for (const std::string& name : everywhere
                                     ? std::vector<std::string>{"0.0.0.0", "::"}
                                     : std::vector{host}) {
    BATON_ASSIGN_OR_RETURN(const auto list, ResolveHost(name, port));
    for (const addrinfo* at = list.get(); at != nullptr; at = at->ai_next) {
      const auto* bytes = reinterpret_cast<const char*>(at->ai_addr);
      if (!seen.emplace(bytes, at->ai_addrlen).second) continue;
      // One address will do: the machine may have a family turned off.
      const int error = listener->BindTo(*at);
      if (listener->sockets_.empty() && error != EADDRNOTAVAIL &&
          error != EAFNOSUPPORT) {
        return listener->Failure(error);
      }
    }
  }
  if (!listener->sockets_.empty()) return listener;
  return InvalidArgument("'{}' is not an address of this machine", host);
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(
    const std::string& host, int port, AnyIpv4 any) {
  BATON_ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener,
                         Bind(host, port, any));
  BATON_RETURN_IF_ERROR(listener->Listen());
  return listener;
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Inherit(
    const std::vector<std::string>& descriptors) {
  std::unique_ptr<Listener> listener(new Listener);
  for (const std::string& text : descriptors) {
    int socket = -1;
    if (!absl::SimpleAtoi(text, &socket) || !IsListening(socket)) {
      return InvalidArgument("descriptor {} is not a listening socket", text);
    }
    // Another process may take the connection that this one was woken for.
    fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) | O_NONBLOCK);
    listener->sockets_.push_back(socket);
    listener->port_ = BoundPort(socket);
  }
  return listener;
}

int Listener::BindTo(const addrinfo& address) {
  const int fd = socket(address.ai_family, SOCK_STREAM | kSocketFlags, 0);
  if (fd < 0) return errno;
  SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.ai_family == AF_INET6)
    SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  sockaddr_storage storage{};
  std::memcpy(&storage, address.ai_addr, address.ai_addrlen);
  PortOf(storage) = htons(port_);
  if (bind(fd, reinterpret_cast<sockaddr*>(&storage), address.ai_addrlen) !=
      0) {
    const int error = errno;
    close(fd);
    return error;
  }
  port_ = BoundPort(fd);
  sockets_.push_back(fd);
  return 0;
}

absl::Status Listener::Listen() {
  for (const int socket : sockets_) {
    if (listen(socket, SOMAXCONN) != 0) return Failure(errno);
  }
  return absl::OkStatus();
}

absl::Status Listener::Failure(int error) const {
  return Unavailable("cannot listen on port {} of {}: {}", port_, host_,
                     std::strerror(error));
}

void Listener::Start(Adopt adopt) {
  thread_ = std::jthread(
      [this, adopt = std::move(adopt)](const std::stop_token& stop) {
        std::vector<pollfd> polled = {{.fd = wake_, .events = POLLIN}};
        for (const int socket : sockets_)
          polled.push_back({.fd = socket, .events = POLLIN});
        while (!stop.stop_requested()) {
          if (poll(polled.data(), polled.size(), -1) <= 0) continue;
          for (const pollfd& entry : polled) {
            if (entry.fd != wake_ && entry.revents != 0)
              Accept(entry.fd, adopt);
          }
        }
      });
}

// Not by shutdown(2), which would end the socket for every process.
void Listener::Stop() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  eventfd_write(wake_, 1);
  thread_.join();
}

}  // namespace baton
