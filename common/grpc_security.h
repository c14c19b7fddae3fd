// The parts of common/grpc.h, for the two ends of a router's public port, where
// the credentials are other than the workers' secret.
#ifndef BATON_COMMON_GRPC_SECURITY_H_
#define BATON_COMMON_GRPC_SECURITY_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/headers.h"

namespace grpc {
class Channel;
class ServerBuilder;
class ServerCredentials;
class Service;
}  // namespace grpc

namespace baton {

struct GrpcServer;
struct TlsIdentity;

struct ChannelSecurity {
  std::string key;  // Presented with every call. It has passed CheckSecret.
  bool tls = false;
  std::string ca_pem;  // Empty for the system's authorities.
  // Instead: trust this certificate alone, whatever names it has.
  std::string pinned_pem;
  // The name that the certificate must have, if not the address's host.
  std::string server_name;
};

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const ChannelSecurity& security);

// Decides on a call to a service such as "baton.v1.Admin", before its request
// is read. It runs on an I/O thread, and is not asked about health checks.
using CallCheck = std::function<absl::Status(std::string_view service,
                                             const Headers& metadata)>;

// Plain text if `tls` is null. An empty `check` lets every call in.
std::shared_ptr<grpc::ServerCredentials> CheckedCredentials(
    const TlsIdentity* tls, CallCheck check);

// StartGrpcServer, for callers that have `secret`. An empty one lets all in.
absl::StatusOr<GrpcServer> StartGrpcServer(
    const std::string& host, int port,
    const std::vector<grpc::Service*>& services, const std::string& secret);

// Adds `services` and the settings of every Baton server, but no port.
// Construct the builder after EnableStandardServices.
void ConfigureServer(grpc::ServerBuilder& builder,
                     const std::vector<grpc::Service*>& services);
// Health checking and reflection. It also sends gRPC's own log to Baton's.
void EnableStandardServices();

}  // namespace baton

#endif  // BATON_COMMON_GRPC_SECURITY_H_
