#include "text/chat/probe.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"

namespace baton::text {
namespace {

using absl::StrContains;

constexpr const char* kTool = R"({"type": "function", "function": {
    "name": "probe_tool", "description": "probe_purpose", "parameters": {
    "type": "object", "required": [], "properties": {
    "days": {"type": "integer", "description": "How many."}}}}})";

ChatMessage Calls(size_t count) {
  // Mistral's templates insist on ids of nine characters.
  const ChatToolCall call = {"probe0001", "probe_tool", R"({"probe_key": 1})"};
  return {.role = "assistant", .tool_calls = std::vector(count, call)};
}

// Neither as Python prints a dict, nor quoted twice.
bool ShowsArguments(const std::string& text) {
  return StrContains(text, "probe_key") && !StrContains(text, "'probe_key'") &&
         !StrContains(text, "\\\"probe_key");
}

}  // namespace

Dialect ProbeTemplate(const ChatTemplate& chat_template, ReplyFormat format,
                      ControlTokens& controls) {
  Dialect dialect = {.format = format};
  // Empty if the template refuses the conversation.
  const auto render = [&](const Conversation& conversation) {
    absl::StatusOr<Rendering> rendering =
        RenderConversation(conversation, chat_template, dialect, &controls);
    if (!rendering.ok()) return std::string();
    controls.Learn(rendering->text);
    return std::move(rendering->text);
  };
  const ChatMessage user = {.role = "user", .content = "Hello"};
  const ChatMessage answer = {.role = "assistant", .content = "Hello"};
  const ChatMessage result = {
      .role = "tool", .content = "probe_result", .tool_call_id = "probe0001"};

  for (const char* kwargs :
       {"", R"({"enable_thinking": true})", R"({"enable_thinking": false})"}) {
    render({.messages = {user, answer, user}, .kwargs_json = kwargs});
  }
  render({.messages = {{.role = "system", .content = "Hello"}, user}});

  std::vector<std::string> tools;
  if (format.tools != ToolFormat::kNone) {
    tools = {kTool};
    dialect.shows_tools = StrContains(
        render({.messages = {user}, .tools_json = tools}), "probe_purpose");
    if (!dialect.shows_tools && format.tools != ToolFormat::kDeepSeekV3 &&
        format.tools != ToolFormat::kDeepSeekV31) {
      dialect.format.tools = ToolFormat::kNone;
      tools.clear();
    }
  }

  const Conversation called = {.messages = {user, Calls(1), result},
                               .tools_json = tools};
  bool shows_calls = false;
  for (int way = 0; way < 4 && !shows_calls; ++way) {
    dialect.arguments_as_text = way % 2 == 1;
    dialect.null_content = way >= 2;
    shows_calls = ShowsArguments(render(called));
  }
  dialect.shows_calls = shows_calls;
  dialect.one_call =
      shows_calls && render({.messages = {user, Calls(2), result, result},
                             .tools_json = tools})
                         .empty();
  dialect.shows_results =
      StrContains(shows_calls ? render(called)
                              : render({.messages = {user, answer, result}}),
                  "probe_result");

  const auto with_parts = [&](std::vector<ChatPart> parts) {
    Conversation shown = called;
    shown.messages.back().parts = std::move(parts);
    return render(shown);
  };
  const ChatPart words = {.text = "probe_result"};
  const std::string pictured = with_parts({words, {.is_image = true}});
  // Some print the list itself.
  dialect.shows_result_images =
      StrContains(pictured, words.text) && pictured != with_parts({words}) &&
      !StrContains(pictured, "'image'") && !StrContains(pictured, "\"image\"");
  return dialect;
}

}  // namespace baton::text
