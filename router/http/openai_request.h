// Translates OpenAI's request bodies into v1::GenerateRequest.
#ifndef BATON_ROUTER_HTTP_OPENAI_REQUEST_H_
#define BATON_ROUTER_HTTP_OPENAI_REQUEST_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"

namespace baton::router {

enum class OpenAiRoute : uint8_t { kCompletions, kChat };

// How the client wants its reply.
struct ReplyOptions {
  OpenAiRoute route = OpenAiRoute::kCompletions;
  bool stream = false;
  bool include_usage = false;
  bool logprobs = false;
  bool token_ids = false;
};

struct OpenAiRequest {
  v1::GenerateRequest generate;
  ReplyOptions reply;
};

// Checks shapes and types, and refuses fields that cannot be honoured. Values
// are left for ValidateRequest. A failure is InvalidArgument.
absl::StatusOr<OpenAiRequest> ParseOpenAiRequest(OpenAiRoute route,
                                                 std::string_view body);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_OPENAI_REQUEST_H_
