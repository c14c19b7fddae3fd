// Calls to a router's gRPC services.
#ifndef BATON_CLI_ROUTER_CLIENT_H_
#define BATON_CLI_ROUTER_CLIENT_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/flags.h"
#include "common/grpc_security.h"

namespace baton::v1 {
class DiagnoseResponse;
class GenerateRequest;
class GenerateResponse;
class GetStatusResponse;
}  // namespace baton::v1

namespace baton::cli {

// Admin takes the admin key, and Inference an API key.
enum class RouterService : uint8_t { kAdmin, kInference };

struct RouterOptions {
  std::string address = "127.0.0.1:50051";
  std::string key;
  bool tls = false;
  std::string tls_ca;
};

void AddRouterFlags(Flags& flags, RouterService service,
                    RouterOptions& options);

class RouterClient {
 public:
  // Fails if the key or the authority's file is unusable. Does not connect.
  static absl::StatusOr<RouterClient> Open(const RouterOptions& options,
                                           RouterService service);

  RouterClient(std::string address, const ChannelSecurity& security);

  // Waits for a connection, through refusals, for at most `timeout`.
  bool AwaitConnection(std::chrono::milliseconds timeout) const;

  // Fails, saying what to do, unless a router would take a request.
  absl::Status Ping() const;

  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;

  // Takes a while: the router times every link.
  absl::StatusOr<v1::DiagnoseResponse> Diagnose() const;

  // Passes on each message as it arrives. An error from `receive` cancels the
  // request. A router that freezes fails the call.
  absl::Status Generate(
      const v1::GenerateRequest& request,
      const std::function<absl::Status(const v1::GenerateResponse&)>& receive)
      const;

 private:
  absl::Status Unreachable(const absl::Status& cause) const;

  std::string address_;
  bool tls_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_ROUTER_CLIENT_H_
