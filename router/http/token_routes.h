// The routes that only tokenize. Each takes a request's body, and returns the
// response's. They may take long.
#ifndef BATON_ROUTER_HTTP_TOKEN_ROUTES_H_
#define BATON_ROUTER_HTTP_TOKEN_ROUTES_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::router {

class Router;

// These two are spelt as in vLLM.
absl::StatusOr<std::string> TokenizeBody(const Router& router,
                                         std::string_view body);
absl::StatusOr<std::string> DetokenizeBody(const Router& router,
                                           std::string_view body);

// Anthropic's count_tokens.
absl::StatusOr<std::string> CountTokensBody(const Router& router,
                                            std::string_view body);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_TOKEN_ROUTES_H_
