#ifndef BATON_ROUTER_HTTP_GATE_H_
#define BATON_ROUTER_HTTP_GATE_H_

#include "router/access.h"
#include "router/http/handler.h"

namespace baton::router {

// Stands between the HTTP server and the routes, and finds out who is calling.
// Every path but /health and /metrics needs an API key, if there are any, and
// every POST counts against its limits. Both arguments must outlive it.
class HttpGate final : public HttpService {
 public:
  HttpGate(HttpHandler& routes, const Access& access, bool protect_metrics);

  std::optional<HttpResponse> Screen(const HttpMessage& head) const override;
  void Serve(HttpMessage request,
             std::shared_ptr<HttpExchange> exchange) override;
  HttpResponse Refusal(std::string_view path, int status,
                       std::string_view message) const override;

 private:
  HttpHandler& routes_;
  const Access& access_;
  const bool protect_metrics_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_GATE_H_
