// The routes that only tokenize, which may take long. /tokenize and /detokenize
// are spelt as in vLLM, and count_tokens is Anthropic's.
#ifndef BATON_ROUTER_HTTP_TOKEN_ROUTES_H_
#define BATON_ROUTER_HTTP_TOKEN_ROUTES_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"

namespace baton::router {

class Router;

absl::StatusOr<v1::TokenizeRequest> ParseTokenize(const Router& router,
                                                  std::string_view body);
std::string TokenizeBody(const v1::TokenizeResponse& response);

absl::StatusOr<v1::TokenizeRequest> ParseCountTokens(const Router& router,
                                                     std::string_view body);
std::string CountTokensBody(const v1::TokenizeResponse& response);

// From the request's body to the response's.
absl::StatusOr<std::string> DetokenizeBody(const Router& router,
                                           std::string_view body);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_TOKEN_ROUTES_H_
