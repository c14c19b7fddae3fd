// Translates OpenAI's request bodies into v1::GenerateRequest.
#ifndef BATON_ROUTER_HTTP_OPENAI_REQUEST_H_
#define BATON_ROUTER_HTTP_OPENAI_REQUEST_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"
#include "router/http/json_fields.h"

namespace baton::router {

enum class OpenAiRoute : uint8_t { kCompletions, kChat };

// How the client wants its reply.
struct OpenAiOptions {
  OpenAiRoute route = OpenAiRoute::kCompletions;
  bool stream = false;
  bool include_usage = false;
  bool logprobs = false;
  bool token_ids = false;
  bool echo = false;
  bool show_reasoning = true;
};

struct OpenAiRequest {
  v1::GenerateRequest generate;
  OpenAiOptions reply;
};

// Checks shapes and types, and refuses fields that cannot be honoured. Values
// are left for ValidateRequest. A failure is InvalidArgument. `takes_effort` is
// the ServedModel's.
absl::StatusOr<OpenAiRequest> ParseOpenAiRequest(OpenAiRoute route,
                                                 std::string_view body,
                                                 bool takes_effort);

// The URLs that go with a plain prompt.
void ReadPromptImages(const JsonField& images, v1::GenerateRequest& request);

// The part of a chat request that makes the prompt.
void ReadOpenAiChat(const JsonField& body, bool takes_effort, v1::Chat& chat);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_OPENAI_REQUEST_H_
