// The gRPC front end's sockets. gRPC would accept connections without a bound.
#ifndef BATON_ROUTER_GRPC_LISTENER_H_
#define BATON_ROUTER_GRPC_LISTENER_H_

#include <poll.h>
#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"

struct addrinfo;

namespace baton::router {

class Listener {
 public:
  // Takes over a connection, which is non-blocking, and closes it in the end.
  using Adopt = std::function<void(int listening, int connection)>;

  // Listens on the addresses of `host`. Fails if the port is in use.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const std::string& host,
                                                        int port);
  ~Listener();

  int port() const { return port_; }

  // Calls `adopt` on a thread of its own, until destruction. While `limit` of
  // the adopted connections are open, it closes new ones. Call it once.
  void Start(size_t limit, Adopt adopt);

 private:
  Listener() = default;

  // Returns errno, or 0.
  int Listen(const addrinfo& address);
  void Accept(int listening, size_t limit, const Adopt& adopt);
  bool HasRoom(size_t limit);

  std::vector<pollfd> sockets_;
  int port_ = 0;
  // Nobody reports a close, but a descriptor's inode shows whether it is still
  // the socket that was adopted.
  std::map<int, ino_t> adopted_;
  std::chrono::steady_clock::time_point next_count_;
  std::jthread thread_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_GRPC_LISTENER_H_
