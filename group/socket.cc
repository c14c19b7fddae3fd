#include "group/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "common/addresses.h"
#include "common/status.h"
#include "group/wire.h"

namespace baton::group {
namespace {

constexpr std::chrono::milliseconds kNap(100);

struct Header {
  uint64_t lane = 0;
  uint64_t bytes = 0;
};

absl::Status Broken(int error) {
  return Unavailable("{}", std::strerror(error));
}

bool MustWait() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

absl::StatusOr<Socket> Socket::Connect(const std::string& host, int port,
                                       std::chrono::milliseconds patience) {
  BATON_ASSIGN_OR_RETURN(const auto list, ResolveHost(host, port));
  absl::Status status;
  for (const addrinfo* at = list.get(); at != nullptr; at = at->ai_next) {
    const int descriptor =
        socket(at->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    Socket result(descriptor, patience);
    if (descriptor < 0 ||
        (connect(descriptor, at->ai_addr, at->ai_addrlen) != 0 &&
         errno != EINPROGRESS)) {
      status = Broken(errno);
      continue;
    }
    status = result.Await(POLLOUT);
    int error = 0;
    socklen_t size = sizeof(error);
    getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) status = Broken(error);
    if (!status.ok()) continue;
    const int on = 1;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    return result;
  }
  return status;
}

absl::Status Socket::Write(uint64_t lane, std::string_view bytes) const {
  BATON_RETURN_IF_ERROR(WriteAll(Encode(Header{lane, bytes.size()}),
                                 bytes.empty() ? 0 : MSG_MORE));
  return WriteAll(bytes, 0);
}

absl::StatusOr<Message> Socket::Read(uint64_t most_bytes) const {
  Header header;
  BATON_RETURN_IF_ERROR(ReadAll(&header, sizeof(header)));
  if (header.bytes > most_bytes) {
    return Unavailable("it does not speak the ranks' protocol");
  }
  Message message{header.lane, std::string(header.bytes, '\0')};
  BATON_RETURN_IF_ERROR(ReadAll(message.bytes.data(), header.bytes));
  return message;
}

void Socket::FinishWriting() const { shutdown(descriptor_.get(), SHUT_WR); }

void Socket::Interrupt() const { shutdown(descriptor_.get(), SHUT_RDWR); }

absl::Status Socket::Await(int16_t events) const {
  pollfd wanted{.fd = descriptor_.get(), .events = events};
  for (auto left = patience_; left.count() > 0; left -= kNap) {
    if (poll(&wanted, 1, kNap.count()) > 0) return absl::OkStatus();
  }
  return Unavailable("it was silent for {} s",
                     std::chrono::duration<double>(patience_).count());
}

absl::Status Socket::WriteAll(std::string_view bytes, int flags) const {
  while (!bytes.empty()) {
    const ssize_t sent = send(descriptor_.get(), bytes.data(), bytes.size(),
                              flags | MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
      continue;
    }
    BATON_RETURN_IF_ERROR(MustWait() ? Await(POLLOUT) : Broken(errno));
  }
  return absl::OkStatus();
}

absl::Status Socket::ReadAll(void* data, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t got = recv(descriptor_.get(), static_cast<char*>(data) + done,
                             size - done, 0);
    if (got == 0) return Unavailable("it closed the connection");
    if (got > 0) {
      done += got;
      continue;
    }
    BATON_RETURN_IF_ERROR(MustWait() ? Await(POLLIN) : Broken(errno));
  }
  return absl::OkStatus();
}

std::string EncodeStatus(const absl::Status& status) {
  return Encode(status.code(), std::string(MessageOf(status)));
}

absl::Status DecodeStatus(std::string_view bytes) {
  absl::StatusCode code = absl::StatusCode::kOk;
  std::string message;
  return Decode(bytes, code, message) ? absl::Status(code, message)
                                      : Internal("a malformed status");
}

}  // namespace baton::group
