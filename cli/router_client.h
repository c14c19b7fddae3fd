// Calls to a router's gRPC services.
#ifndef BATON_CLI_ROUTER_CLIENT_H_
#define BATON_CLI_ROUTER_CLIENT_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "common/flags.h"
#include "common/grpc_security.h"

namespace baton::v1 {
class DiagnoseResponse;
class FlushCacheResponse;
class GenerateRequest;
class GenerateResponse;
class GetStatusResponse;
class ListRequestsResponse;
class RequestTrace;
class Scale;
class SetLogLevelResponse;
class SetScaleRequest;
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

// An error is one line with the cause and what to do, under a code that suits
// cli/command.h. Any thread may call it.
class RouterClient {
 public:
  // Fails if the key or the authority's file is unusable. Does not connect.
  static absl::StatusOr<RouterClient> Open(const RouterOptions& options,
                                           RouterService service);

  // A client for the Admin service of each router behind `options.address`:
  // every address of its host, or every router of the `baton up` that answers
  // there. There is at least one. Whether it is reachable shows when it is
  // used.
  static absl::StatusOr<std::vector<RouterClient>> OpenAll(
      const RouterOptions& options);

  RouterClient(std::string address, const ChannelSecurity& security);

  const std::string& address() const { return address_; }

  // Waits for a connection, through refusals, for at most `timeout`.
  bool AwaitConnection(std::chrono::milliseconds timeout) const;

  // Fails, saying what to do, unless a router would take a request.
  absl::Status Ping() const;

  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;

  // Takes a while: the router times every link.
  absl::StatusOr<v1::DiagnoseResponse> Diagnose() const;

  // These are Admin's calls of the same names. The first two are Unimplemented
  // if no `baton up` runs the router.
  absl::StatusOr<v1::Scale> GetScale() const;
  absl::StatusOr<v1::Scale> SetScale(const v1::SetScaleRequest& request) const;
  absl::Status DrainWorker(const std::string& id, bool force) const;
  absl::StatusOr<v1::ListRequestsResponse> ListRequests() const;
  absl::StatusOr<v1::RequestTrace> GetTrace(const std::string& id) const;
  absl::Status CancelRequest(const std::string& id) const;
  absl::StatusOr<v1::FlushCacheResponse> FlushCache(
      const std::string& worker_id) const;
  absl::StatusOr<v1::SetLogLevelResponse> SetLogLevel(
      const std::string& id, const std::string& level) const;

  // Passes on each message as it arrives. An error from `receive` cancels the
  // request. A router that freezes fails the call.
  absl::Status Generate(
      const v1::GenerateRequest& request,
      const std::function<absl::Status(const v1::GenerateResponse&)>& receive)
      const;

 private:
  template <typename Response, typename Method, typename Request>
  absl::StatusOr<Response> Call(Method method, const Request& request) const;
  absl::Status Unreachable(const absl::Status& cause) const;

  std::string address_;
  bool tls_;
  std::shared_ptr<grpc::Channel> channel_;
};

// What `ask(router)` returns for each of `routers`, which are asked side by
// side so that the frozen ones cost one timeout in all.
template <typename Ask>
auto AskEach(const std::vector<RouterClient>& routers, const Ask& ask) {
  std::vector<std::invoke_result_t<Ask, const RouterClient&>> answers(
      routers.size());
  std::vector<std::jthread> threads;
  for (size_t i = 0; i < routers.size(); ++i)
    threads.emplace_back([&, i] { answers[i] = ask(routers[i]); });
  threads.clear();  // Joins them.
  return answers;
}

}  // namespace baton::cli

#endif  // BATON_CLI_ROUTER_CLIENT_H_
