// What the routes see of the HTTP server: requests that have passed the gate.
#ifndef BATON_ROUTER_HTTP_HANDLER_H_
#define BATON_ROUTER_HTTP_HANDLER_H_

#include <memory>
#include <string>
#include <string_view>

#include "common/http_server.h"
#include "router/caller.h"

namespace baton::router {

struct HttpRequest {
  std::string method;
  std::string path;  // As sent, less the query.
  std::string body;
  Caller caller;
};

// Called on the I/O threads, so it must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  virtual void Handle(HttpRequest request,
                      std::shared_ptr<HttpExchange> exchange) = 0;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_HANDLER_H_
