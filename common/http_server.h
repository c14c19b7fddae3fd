// An asynchronous HTTP/1.1 server. Only its source sees Boost, which is slow to
// compile.
#ifndef BATON_COMMON_HTTP_SERVER_H_
#define BATON_COMMON_HTTP_SERVER_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/headers.h"

namespace baton {

class Listener;
struct TlsIdentity;

// A request as it arrived.
struct HttpMessage {
  std::string method;
  std::string path;  // As sent, less the query.
  Headers headers;
  std::string body;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  const char* content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;
};

// The way back to one request's client. Any thread may call it; once the client
// has gone, nothing has any effect.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  virtual void Respond(HttpResponse response) = 0;

  // Instead of Respond: sends more of a 200 response of server-sent events.
  // `then` is called when the socket has taken `events`, and only then may more
  // be sent. Without it, this is the end of the response.
  virtual void Stream(std::string events, std::function<void()> then) = 0;

  // `callback` runs once, when the response has been written or the client has
  // gone, even if that has already happened. Call this at most once.
  virtual void OnEnd(std::function<void()> callback) = 0;
};

// Called on the I/O threads, so it must not block.
class HttpService {
 public:
  virtual ~HttpService() = default;

  // Sees every request before its body is read. A response refuses it.
  virtual std::optional<HttpResponse> Screen(
      const HttpMessage& /*head*/) const {
    return std::nullopt;
  }
  virtual void Serve(HttpMessage request,
                     std::shared_ptr<HttpExchange> exchange) = 0;
  // The response for a request that the server itself refuses. `path` is empty
  // if it did not get that far.
  virtual HttpResponse Refusal(std::string_view path, int status,
                               std::string_view message) const = 0;
};

struct HttpLimits {
  size_t body_bytes = 16 << 20;
  size_t header_bytes = 32 << 10;
  size_t connections = 8192;
  // For a request to begin, for the rest of it, and for each write.
  std::chrono::milliseconds timeout = std::chrono::seconds(75);
};

// For one thread at a time.
class HttpServer {
 public:
  // How long WindDown leaves an idle connection open.
  static constexpr std::chrono::seconds kIdleGrace{2};

  // `service` must outlive the server, and so must `tls`, without which it
  // speaks plain text. Fails if the port is in use.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      HttpService& service, const std::string& host, int port,
      const HttpLimits& limits, const TlsIdentity* tls = nullptr);
  // The same on sockets that listen already. It waits for StartAccepting.
  static std::unique_ptr<HttpServer> Create(HttpService& service,
                                            std::unique_ptr<Listener> listener,
                                            const HttpLimits& limits,
                                            const TlsIdentity* tls);
  // Gives responses under way a moment, then ends every exchange.
  virtual ~HttpServer() = default;

  // The one chosen, if 0 was asked for.
  virtual int port() const = 0;

  // Each of these two at most once.
  virtual void StartAccepting() = 0;
  virtual void StopAccepting() = 0;

  // From now on every response says that it is its connection's last. Unlike
  // closing the connection, that cannot cross a request on its way.
  virtual void StopKeepingAlive() = 0;
  // The same, and a connection that stays idle for kIdleGrace is closed. Those
  // open now may still make a request; a POST on a later one gets a 503.
  virtual void WindDown() = 0;
  // Whether the connections that were open at WindDown have all been closed.
  virtual bool WoundDown() const = 0;
};

}  // namespace baton

#endif  // BATON_COMMON_HTTP_SERVER_H_
