#include "router/http/gate.h"

#include <utility>

#include "common/status.h"
#include "router/http/errors.h"
#include "router/http/routes.h"

namespace baton::router {
namespace {

bool IsForProbes(std::string_view path) {
  return path == "/health" || path == "/metrics";
}

// Releases a permit just before the end of the response can reach the client.
class CountedExchange final : public HttpExchange {
 public:
  CountedExchange(std::shared_ptr<HttpExchange> exchange,
                  std::shared_ptr<void> permit)
      : exchange_(std::move(exchange)), permit_(std::move(permit)) {}

  void Respond(HttpResponse response) override {
    Access::Release(permit_);
    exchange_->Respond(std::move(response));
  }

  void Stream(std::string events, std::function<void()> then) override {
    if (!then) Access::Release(permit_);
    exchange_->Stream(std::move(events), std::move(then));
  }

  void OnEnd(std::function<void()> callback) override {
    exchange_->OnEnd([permit = permit_, callback = std::move(callback)] {
      Access::Release(permit);
      callback();
    });
  }

 private:
  const std::shared_ptr<HttpExchange> exchange_;
  const std::shared_ptr<void> permit_;
};

}  // namespace

HttpGate::HttpGate(HttpHandler& routes, const Access& access,
                   bool protect_metrics)
    : routes_(routes), access_(access), protect_metrics_(protect_metrics) {}

std::optional<HttpResponse> HttpGate::Screen(const HttpMessage& head) const {
  absl::Status verdict;
  if (!IsForProbes(head.path)) {
    verdict = access_.CheckClient(head.headers);
  } else if (protect_metrics_ && head.path == "/metrics") {
    verdict = access_.CheckAdmin(head.headers);
  }
  if (verdict.ok()) return std::nullopt;
  HttpResponse response = ErrorResponseFor(head.path, verdict);
  response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

void HttpGate::Serve(HttpMessage request,
                     std::shared_ptr<HttpExchange> exchange) {
  absl::StatusOr<Caller> caller = Caller();
  if (request.method == "POST" && !IsForProbes(request.path)) {
    caller = access_.Admit(request.headers);
  }
  if (!caller.ok()) {
    return exchange->Respond(ErrorResponseFor(request.path, caller.status()));
  }
  if (caller->permit) {
    exchange =
        std::make_shared<CountedExchange>(std::move(exchange), caller->permit);
  }
  routes_.Handle({.method = std::move(request.method),
                  .path = std::move(request.path),
                  .body = std::move(request.body),
                  .caller = *std::move(caller)},
                 std::move(exchange));
}

HttpResponse HttpGate::Refusal(std::string_view path, int status,
                               std::string_view message) const {
  return ErrorResponse(ApiOf(path), InvalidArgument("{}", message), status);
}

}  // namespace baton::router
