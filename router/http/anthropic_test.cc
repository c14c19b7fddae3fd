#include <string>

#include "router/http/anthropic_request.h"
#include "router/http/anthropic_response.h"
#include "router/test_support.h"

namespace baton::router {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

TEST(ParseAnthropicRequest, TurnsBlocksIntoMessages) {
  const auto request = ParseAnthropicRequest(R"({
      "max_tokens": 9, "stop_sequences": ["x"], "metadata": {"user_id": "u"},
      "system": [{"type": "text", "text": "s", "cache_control": {}}],
      "thinking": {"type": "enabled", "budget_tokens": 1024},
      "output_config": {"effort": "low"},
      "tools": [{"name": "f", "input_schema": {"type": "object"}}],
      "tool_choice": {"type": "auto", "disable_parallel_tool_use": true},
      "messages": [
          {"role": "user", "content": "a"},
          {"role": "user", "content": [{"type": "text", "text": "b"}]},
          {"role": "assistant", "content": [
              {"type": "thinking", "thinking": "t", "signature": ""},
              {"type": "redacted_thinking", "data": "?"},
              {"type": "tool_use", "id": "1", "name": "f", "input": {"z": 1}}]},
          {"role": "user", "content": [
              {"type": "tool_result", "tool_use_id": "1", "is_error": true,
               "content": [{"type": "text", "text": "r"}]},
              {"type": "text", "text": "c"}]},
          {"role": "assistant", "content": "So"}]})",
                                             /*takes_effort=*/true);
  ExpectProto(request.value().generate, R"(
      max_tokens: 9 stop: "x"
      chat {
        messages { role: "system" content: "s" }
        messages { role: "user" content: "a\nb" }
        messages { role: "assistant" reasoning: "t"
                   tool_calls { id: "1" name: "f" arguments_json: '{"z":1}' } }
        messages { role: "tool" tool_call_id: "1" content: "Error: r" }
        messages { role: "user" content: "c" }
        messages { role: "assistant" content: "So" }
        template_kwargs_json:
            '{"enable_thinking":true,"reasoning_effort":"low"}'
        tools_json: '{"type":"function","function":{"name":"f",'
                    '"parameters":{"type":"object"}}}'
        tool_use: TOOL_USE_AT_MOST_ONE
        continue_final_message: true separate_reasoning: true })");
}

// A slow reader gets the end of a call and what follows it in one response.
TEST(AnthropicWriter, FinishesACallBeforeTheTextThatFollowsIt) {
  AnthropicWriter writer({.stream = true}, "m");
  writer.Events(Proto<v1::GenerateResponse>(
      R"(tool_calls { id: "a" name: "f" arguments_json: "[" })"));
  EXPECT_THAT(writer.Events(Proto<v1::GenerateResponse>(R"(
                  text: "t" tool_calls { arguments_json: "]" }
                  tool_calls { index: 1 id: "b" name: "f" })")),
              ContainsRegex(R"("index":0,"delta".*"partial_json":"]".*)"
                            R"("index":1,"delta".*"text":"t".*)"
                            R"("index":2,"content_block".*"id":"b")"));
}

TEST(AnthropicWriter, GivesNoInputToACallThatWasCutShort) {
  const auto whole = Proto<v1::GenerateResponse>(R"(
      tool_calls { id: "a" name: "f" arguments_json: '{"command": "rm' }
      finish_reason: FINISH_REASON_LENGTH)");
  EXPECT_THAT(AnthropicWriter({}, "m").Body({&whole, 1}, {}),
              HasSubstr(R"("input":{}}],"stop_reason":"max_tokens")"));
}

TEST(AnthropicErrors, HaveAnthropicsTypes) {
  for (const auto& [error, type] :
       {std::pair(Unauthenticated("m"), "authentication_error"),
        {absl::PermissionDeniedError("m"), "permission_error"},
        {ResourceExhausted("m"), "rate_limit_error"},
        {Internal("m"), "api_error"},
        {Unavailable("m"), "overloaded_error"}}) {
    EXPECT_EQ(ErrorResponse(ApiOf("/v1/messages"), error).body,
              fmt::format(
                  R"({{"type":"error","error":{{"message":"m","type":"{}"}}}})",
                  type));
  }
}

}  // namespace
}  // namespace baton::router
