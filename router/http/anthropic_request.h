// Translates the bodies of Anthropic's Messages API into v1::GenerateRequest.
#ifndef BATON_ROUTER_HTTP_ANTHROPIC_REQUEST_H_
#define BATON_ROUTER_HTTP_ANTHROPIC_REQUEST_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"

namespace baton::router {

// How the client wants its reply.
struct AnthropicOptions {
  bool stream = false;
  bool show_thinking = true;  // Otherwise thinking blocks are left empty.
};

struct AnthropicRequest {
  v1::GenerateRequest generate;
  AnthropicOptions reply;
};

// As ParseOpenAiRequest. It serves count_tokens too, so it does not require
// max_tokens.
absl::StatusOr<AnthropicRequest> ParseAnthropicRequest(std::string_view body,
                                                       bool takes_effort);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_ANTHROPIC_REQUEST_H_
