// Calls to a router's gRPC services.
#ifndef BATON_CLI_ROUTER_CLIENT_H_
#define BATON_CLI_ROUTER_CLIENT_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace grpc {
class Channel;
}

namespace baton::v1 {
class DiagnoseResponse;
class GenerateRequest;
class GenerateResponse;
class GetStatusResponse;
}  // namespace baton::v1

namespace baton::cli {

inline constexpr const char* kDefaultRouter = "127.0.0.1:50051";

class RouterClient {
 public:
  explicit RouterClient(std::string address);

  // Waits for a connection, through refusals, for at most `timeout`.
  bool AwaitConnection(std::chrono::milliseconds timeout) const;

  // Fails, saying what to do, unless a router answers.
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

  const std::string address_;
  const std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_ROUTER_CLIENT_H_
