// Writes responses and errors in OpenAI's shapes.
#ifndef BATON_ROUTER_HTTP_OPENAI_RESPONSE_H_
#define BATON_ROUTER_HTTP_OPENAI_RESPONSE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "baton/v1/inference.pb.h"
#include "common/json.h"
#include "router/http/openai_request.h"
#include "router/http/server.h"

namespace baton::router {

// One per request, used by one thread at a time.
class OpenAiWriter {
 public:
  OpenAiWriter(const ReplyOptions& options, std::string model, int64_t created);

  // The body of an unstreamed reply, from all the responses joined.
  std::string Body(const v1::GenerateResponse& whole) const;

  // The server-sent events for the next response; for the last, up to [DONE].
  std::string Events(const v1::GenerateResponse& response);
  bool started() const { return started_; }

 private:
  OrderedJson Envelope(const v1::GenerateResponse& response) const;
  OrderedJson WithChoice(const v1::GenerateResponse& response) const;

  ReplyOptions options_;
  std::string model_;
  int64_t created_;
  bool started_ = false;
};

// With the HTTP status that suits the error's code, unless one is given.
HttpResponse ErrorResponse(const absl::Status& error, int http_status = 0);
// Ends a stream that has begun.
std::string ErrorEvents(const absl::Status& error);

std::string ModelListBody(const v1::ListModelsResponse& models,
                          int64_t created);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_OPENAI_RESPONSE_H_
