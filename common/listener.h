// The sockets of one TCP port, which several processes may accept from.
#ifndef BATON_COMMON_LISTENER_H_
#define BATON_COMMON_LISTENER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"

struct addrinfo;

namespace baton {

// For one thread at a time.
class Listener {
 public:
  // Takes over a connection, which is non-blocking, and closes it in the end.
  using Adopt = std::function<void(int listening, int connection)>;

  // What "0.0.0.0" stands for. "::" is always both families.
  enum class AnyIpv4 : uint8_t { kIpv4, kBothFamilies };

  // Takes the port on every address of `host`; 0 picks one. Connections are
  // refused until Listen. InvalidArgument if `host` is not this machine, and
  // Unavailable if the port cannot be had.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::string& host,
                                                        int port, AnyIpv4 any);
  // Bind, and then Listen.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const std::string& host,
                                                        int port, AnyIpv4 any);
  // From the descriptors() of a parent process's listener, as decimal numbers.
  static absl::StatusOr<std::unique_ptr<Listener>> Inherit(
      const std::vector<std::string>& descriptors);
  ~Listener();

  // From now on the kernel queues connections, until some process takes them.
  absl::Status Listen();

  int port() const { return port_; }
  const std::vector<int>& descriptors() const { return sockets_; }

  // Calls `adopt` on a thread of its own, until Stop or destruction.
  void Start(Adopt adopt);
  // Leaves what is queued to the other processes.
  void Stop();

 private:
  Listener();

  // Returns errno, or 0.
  int BindTo(const addrinfo& address);
  absl::Status Failure(int error) const;

  std::string host_;
  int port_ = 0;
  std::vector<int> sockets_;
  const int wake_;
  std::jthread thread_;
};

}  // namespace baton

#endif  // BATON_COMMON_LISTENER_H_
