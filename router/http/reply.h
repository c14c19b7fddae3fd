// Carries a generation's output to an HTTP client, in any API's words.
#ifndef BATON_ROUTER_HTTP_REPLY_H_
#define BATON_ROUTER_HTTP_REPLY_H_

#include <memory>
#include <span>
#include <string>

#include "baton/v1/inference.pb.h"
#include "router/caller.h"
#include "router/http/errors.h"
#include "router/http/handler.h"

namespace baton::router {

class Router;

// One per request, used by one thread at a time.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual Api api() const = 0;
  virtual bool streams() const = 0;

  // The body of an unstreamed reply, from the responses of each choice joined.
  virtual std::string Body(std::span<const v1::GenerateResponse> choices,
                           const v1::Usage& usage) const = 0;

  // The server-sent events for the next response, which may be none. Those for
  // the last one end the stream.
  virtual std::string Events(const v1::GenerateResponse& response) = 0;
};

// Appends `part` to `whole`, which then has one entry for each tool call.
void JoinResponse(v1::GenerateResponse part, v1::GenerateResponse& whole);

// Starts the request and returns. It is cancelled if the client goes.
void GenerateReply(Router& router, v1::GenerateRequest request, Caller caller,
                   std::unique_ptr<ReplyWriter> writer,
                   std::shared_ptr<HttpExchange> exchange);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_REPLY_H_
