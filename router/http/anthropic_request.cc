#include "router/http/anthropic_request.h"

#include <algorithm>
#include <string>

#include "common/status.h"
#include "router/http/json_writer.h"
#include "router/http/request_fields.h"
#include "router/images/sources.h"
#include "router/request.h"

namespace baton::router {
namespace {

void AppendLine(const std::string& text, std::string& whole) {
  if (!whole.empty()) whole += '\n';
  whole += text;
}

// Consecutive messages of one role are one turn.
v1::ChatMessage& Turn(const std::string& role, v1::Chat& chat) {
  if (chat.messages().empty() || chat.messages().rbegin()->role() != role) {
    chat.add_messages()->set_role(role);
  }
  return *chat.mutable_messages()->rbegin();
}

std::string RequiredString(const JsonField& field) {
  return field.Required().String().value_or("");
}

void ReadAssistantBlock(const JsonField& block, v1::ChatMessage& turn) {
  const std::string type = block["type"].Required().OneOf(
      {"text", "thinking", "redacted_thinking", "tool_use"});
  // Redacted thinking is encrypted for another model, so it is left out.
  if (type == "text") {
    AppendLine(RequiredString(block["text"]), *turn.mutable_content());
  } else if (type == "thinking") {
    AppendLine(RequiredString(block["thinking"]), *turn.mutable_reasoning());
  } else if (type == "tool_use") {
    v1::ToolCall& call = *turn.add_tool_calls();
    call.set_id(RequiredString(block["id"]));
    call.set_name(RequiredString(block["name"]));
    call.set_arguments_json(
        block["input"].Required().ObjectText().value_or(""));
  }
}

void ReadImageSource(const JsonField& source, v1::Image& image) {
  if (source["type"].Required().OneOf({"base64", "url"}) == "url") {
    return image.set_url(RequiredString(source["url"]));
  }
  image.set_url(fmt::format("data:{};base64,{}",
                            source["media_type"].String().value_or(""),
                            RequiredString(source["data"])));
}

void ReadPart(const JsonField& block, v1::ContentPart& part) {
  if (ReadPartType(block, {"text", "image"}) == "text") {
    part.set_text(RequiredString(block["text"]));
  } else {
    ReadImageSource(block["source"].Required(), *part.mutable_image());
  }
}

// Templates put nothing between parts, so the text that begins a message goes
// on a new line of the part that ended the one before.
void BeginUserMessage(const std::string& text, v1::ChatMessage& turn) {
  if (turn.parts().empty() || turn.parts().rbegin()->has_image())
    turn.add_parts();
  AppendLine(text, *turn.mutable_parts()->rbegin()->mutable_text());
}

// A user's turn is kept in parts until it is known to have no image.
void JoinUserTurns(v1::Chat& chat) {
  for (v1::ChatMessage& turn : *chat.mutable_messages()) {
    if (HasImage(turn)) continue;
    for (const v1::ContentPart& part : turn.parts()) {
      AppendLine(part.text(), *turn.mutable_content());
    }
    turn.clear_parts();
  }
}

void ReadUserBlock(const JsonField& block, v1::Chat& chat) {
  if (ReadPartType(block, {"text", "image", "tool_result"}) != "tool_result") {
    return ReadPart(block, *Turn("user", chat).add_parts());
  }
  v1::ChatMessage& result = *chat.add_messages();
  result.set_role("tool");
  result.set_tool_call_id(RequiredString(block["tool_use_id"]));
  if (result.tool_call_id().empty()) {
    block["tool_use_id"].Reject("must not be empty");
  }
  ReadContent(block["content"], ReadPart, result);
  if (!block["is_error"].Bool().value_or(false)) return;
  // Chat templates have no other way to say that a tool failed.
  if (!HasImage(result))
    return result.set_content("Error: " + result.content());
  result.add_parts()->set_text("Error: ");
  auto& parts = *result.mutable_parts();
  std::rotate(parts.pointer_begin(), parts.pointer_end() - 1,
              parts.pointer_end());
}

void ReadMessage(const JsonField& source, v1::Chat& chat) {
  const std::string role =
      source["role"].Required().OneOf({"user", "assistant", "system"});
  const JsonField content = source["content"].Required();
  if (role == "system" || !content.is_array() || content.Length() == 0) {
    v1::ChatMessage& turn = Turn(role, chat);
    if (role == "user") return BeginUserMessage(ReadText(content), turn);
    return AppendLine(ReadText(content), *turn.mutable_content());
  }
  for (size_t i = 0; i < content.Length() && !content.failed(); ++i) {
    const JsonField block = content.At(i).Required();
    if (role != "user") {
      ReadAssistantBlock(block, Turn(role, chat));
    } else if (i == 0 && block["type"].String() == "text") {
      BeginUserMessage(RequiredString(block["text"]), Turn(role, chat));
    } else {
      ReadUserBlock(block, chat);
    }
  }
}

void ReadMessages(const JsonField& body, v1::Chat& chat) {
  if (const std::string system = ReadText(body["system"]); !system.empty()) {
    Turn("system", chat).set_content(system);
  }
  const JsonField messages = body["messages"].Required();
  if (messages.Length() == 0) messages.Reject("must not be empty");
  for (size_t i = 0; i < messages.Length() && !body.failed(); ++i) {
    ReadMessage(messages.At(i).Required(), chat);
  }
  if (body.failed()) return;
  JoinUserTurns(chat);
  const v1::ChatMessage& last = *chat.messages().rbegin();
  if (last.role() != "assistant") return;
  if (!last.tool_calls().empty()) {
    messages.Reject("end with a tool_use that has no tool_result");
  } else if (last.content().empty() && last.reasoning().empty()) {
    chat.mutable_messages()->RemoveLast();
  } else {
    chat.set_continue_final_message(true);
  }
}

// Chat templates expect a tool in OpenAI's shape.
std::string ReadTool(const JsonField& tool) {
  tool["type"].OneOf({"custom"});  // The others run on Anthropic's servers.
  CheckTool(tool, "input_schema");
  std::string text;
  JsonWriter json(text);
  json.BeginObject().Key("type").String("function");
  json.Key("function").BeginObject().Key("name").Raw(tool["name"].Text());
  if (tool["description"].present()) {
    json.Key("description").Raw(tool["description"].Text());
  }
  json.Key("parameters").Raw(tool["input_schema"].Required().Text());
  if (tool["strict"].Bool() == true) json.Key("strict").Bool(true);
  json.EndObject().EndObject();
  return text;
}

void ReadTools(const JsonField& body, v1::Chat& chat) {
  const JsonField tools = body["tools"];
  for (size_t i = 0, count = CountTools(tools); i < count; ++i) {
    chat.add_tools_json(ReadTool(tools.At(i).Required()));
  }
  const JsonField choice = body["tool_choice"];
  if (!choice.present()) return;
  if (choice["disable_parallel_tool_use"].Bool().value_or(false)) {
    chat.set_tool_use(v1::Chat::TOOL_USE_AT_MOST_ONE);
  }
  const std::string use =
      choice["type"].Required().OneOf({"auto", "none", "any", "tool"});
  if (use == "none") chat.set_tool_use(v1::Chat::TOOL_USE_NONE);
  if (use == "any") chat.set_call_required(true);
  if (use == "tool") RequireTool(choice["name"], chat);
}

void ReadFormat(const JsonField& format, v1::GenerateRequest& request) {
  if (!format.present()) return;
  format["type"].Required().OneOf({"json_schema"});
  request.set_json_schema(
      format["schema"].Required().ObjectText().value_or(""));
}

// As at Anthropic, a model thinks only when asked to, and the budget is a hint.
bool WantsThinking(const JsonField& thinking) {
  if (!thinking.present()) return false;
  thinking["budget_tokens"].Int(1);
  return thinking["type"].Required().OneOf(
             {"enabled", "adaptive", "disabled"}) != "disabled";
}

void RefuseUnsupported(const JsonField& body) {
  body["container"].RequireNeutral();
  body["mcp_servers"].RequireNeutral({"[]"});
}

}  // namespace

absl::StatusOr<AnthropicRequest> ParseAnthropicRequest(std::string_view body,
                                                       bool takes_effort) {
  AnthropicRequest result;
  v1::GenerateRequest& request = result.generate;
  v1::Chat& chat = *request.mutable_chat();
  chat.set_separate_reasoning(true);
  BATON_RETURN_IF_ERROR(ReadBody(body, [&](const JsonField& fields) {
    RefuseUnsupported(fields);
    ReadSharedFields(fields, request);
    if (auto value = fields["max_tokens"].Int(1))
      request.set_max_tokens(*value);
    for (const std::string& stop :
         fields["stop_sequences"].Strings(kMaxStopStrings)) {
      request.add_stop(stop);
    }
    ReadMessages(fields, chat);
    ReadTools(fields, chat);
    ReadFormat(fields["output_format"], request);  // The older name.
    ReadFormat(fields["output_config"]["format"], request);
    const Thinking thinking{
        .enabled = WantsThinking(fields["thinking"]),
        .effort = ReadEffort(fields["output_config"]["effort"], "high",
                             takes_effort)};
    ReadTemplateFields(fields, thinking, chat);
    result.reply.stream = fields["stream"].Bool().value_or(false);
    result.reply.show_thinking =
        fields["thinking"]["display"].String() != "omitted";
  }));
  return result;
}

}  // namespace baton::router
