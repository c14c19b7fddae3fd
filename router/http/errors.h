// Errors in the shapes of OpenAI's and Anthropic's APIs.
#ifndef BATON_ROUTER_HTTP_ERRORS_H_
#define BATON_ROUTER_HTTP_ERRORS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "router/http/handler.h"

namespace baton::router {

enum class Api : uint8_t { kOpenAi, kAnthropic };

// Whose shapes the route has. Baton's own routes take OpenAI's.
Api ApiOf(std::string_view path);

// With the HTTP status that suits the error's code, unless one is given.
HttpResponse ErrorResponse(Api api, const absl::Status& error,
                           int http_status = 0);

// Ends a stream that has begun. No closing event follows: a client that
// overlooks the error must not take the stream for a complete one.
std::string ErrorEvent(Api api, const absl::Status& error);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_ERRORS_H_
