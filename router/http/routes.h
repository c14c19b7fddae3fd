// The HTTP front end: OpenAI's and Anthropic's routes onto the router.
#ifndef BATON_ROUTER_HTTP_ROUTES_H_
#define BATON_ROUTER_HTTP_ROUTES_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "router/http/handler.h"

namespace baton::router {

class Router;

// `router` must outlive it. Work that it has begun does not refer to it.
class HttpRoutes final : public HttpHandler {
 public:
  explicit HttpRoutes(Router& router);

  void Handle(HttpRequest request,
              std::shared_ptr<HttpExchange> exchange) override;

 private:
  HttpResponse Health() const;
  HttpResponse Models(std::string_view path) const;

  Router& router_;
  const int64_t started_at_;
};

// An error in the shape of the API that `path` belongs to.
HttpResponse ErrorResponseFor(std::string_view path, const absl::Status& error);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_ROUTES_H_
