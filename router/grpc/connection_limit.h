// gRPC would take connections without a bound.
#ifndef BATON_ROUTER_GRPC_CONNECTION_LIMIT_H_
#define BATON_ROUTER_GRPC_CONNECTION_LIMIT_H_

#include <sys/types.h>

#include <chrono>
#include <map>

namespace baton::router {

// For one thread at a time.
class ConnectionLimit {
 public:
  explicit ConnectionLimit(size_t limit) : limit_(limit) {}

  // Counts a new connection until it is closed, unless `limit` are open.
  bool Admit(int connection);

 private:
  size_t limit_;
  // Nobody reports a close, but a descriptor's inode shows whether it is still
  // the socket that was admitted.
  std::map<int, ino_t> admitted_;
  std::chrono::steady_clock::time_point next_count_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_GRPC_CONNECTION_LIMIT_H_
