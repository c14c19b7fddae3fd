// gRPC servers that demand WorkerSecret(), if set, and channels that send it.
#ifndef BATON_COMMON_GRPC_H_
#define BATON_COMMON_GRPC_H_

#include <grpcpp/support/status.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace grpc {
class Channel;
class Server;
class Service;
}  // namespace grpc

namespace baton {

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// "host:port", with brackets round an IPv6 address.
std::string JoinHostPort(const std::string& host, int port);

// A channel to another Baton process. It ignores HTTP proxies, reconnects
// quickly, and fails its calls within about ten seconds if the peer freezes.
std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address);

struct GrpcServer {
  std::shared_ptr<grpc::Server> server;
  int port = 0;  // The one chosen, if 0 was asked for.
};

// Serves `services`, which must outlive the server, with standard health
// checking and reflection. Fails if the port is in use.
absl::StatusOr<GrpcServer> StartGrpcServer(
    const std::string& host, int port,
    const std::vector<grpc::Service*>& services);

}  // namespace baton

#endif  // BATON_COMMON_GRPC_H_
