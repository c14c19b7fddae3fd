#include "router/http/anthropic_response.h"

#include <utility>

#include "router/client_json.h"

namespace baton::router {
namespace {

// `write` adds the fields that follow the type.
template <typename Write>
void AddEvent(std::string_view type, std::string& events, const Write& write) {
  events.append("event: ").append(type).append("\ndata: ");
  JsonWriter json(events);
  write(json.BeginObject().Key("type").String(type));
  json.EndObject();
  events += "\n\n";
}

// Clients must send a signature back, and some drop a block whose signature is
// empty. Baton checks none, so the request's id serves.
void WriteThinking(std::string_view text, std::string_view signature,
                   JsonWriter& json) {
  json.BeginObject().Key("type").String("thinking");
  json.Key("thinking").String(text).Key("signature").String(signature);
  json.EndObject();
}

void WriteText(std::string_view text, JsonWriter& json) {
  json.BeginObject().Key("type").String("text").Key("text").String(text);
  json.EndObject();
}

void WriteToolUse(const v1::ToolCallPart& call, std::string_view input,
                  JsonWriter& json) {
  json.BeginObject().Key("type").String("tool_use");
  json.Key("id").String(call.id()).Key("name").String(call.name());
  json.Key("input").Raw(input).EndObject();
}

std::string_view StopReason(const v1::GenerateResponse& response) {
  switch (response.finish_reason()) {
    case v1::FINISH_REASON_UNSPECIFIED:
      return "";
    case v1::FINISH_REASON_LENGTH:
      return "max_tokens";
    case v1::FINISH_REASON_TOOL_CALLS:
      return "tool_use";
    default:
      return response.stop_string().empty() ? "end_turn" : "stop_sequence";
  }
}

void WriteStop(const v1::GenerateResponse& response, JsonWriter& json) {
  const std::string_view reason = StopReason(response);
  json.Key("stop_reason").StringOrNull(reason).Key("stop_sequence");
  if (reason == "stop_sequence") {
    json.String(response.stop_string());
  } else {
    json.Null();
  }
}

// The three counts of input add up to the prompt.
void WriteUsage(const v1::Usage& usage, JsonWriter& json) {
  json.Key("usage").BeginObject();
  json.Key("input_tokens").Int(usage.prompt_tokens() - usage.cached_tokens());
  json.Key("cache_creation_input_tokens").Int(0);
  json.Key("cache_read_input_tokens").Int(usage.cached_tokens());
  json.Key("output_tokens").Int(usage.completion_tokens()).EndObject();
}

}  // namespace

AnthropicWriter::AnthropicWriter(const AnthropicOptions& options,
                                 std::string model)
    : options_(options), model_(std::move(model)) {}

void AnthropicWriter::WriteMessage(const v1::GenerateResponse& whole,
                                   const v1::Usage& usage,
                                   JsonWriter& json) const {
  json.BeginObject().Key("id").String("msg_" + whole.id());
  json.Key("type").String("message").Key("role").String("assistant");
  json.Key("model").String(model_).Key("content").BeginArray();
  if (!whole.reasoning().empty()) {
    WriteThinking(options_.show_thinking ? whole.reasoning() : "", whole.id(),
                  json);
  }
  if (!whole.text().empty()) WriteText(whole.text(), json);
  for (const v1::ToolCallPart& call : whole.tool_calls()) {
    // A call that was cut short has no input.
    const std::string_view input = call.arguments_json();
    WriteToolUse(call, IsJson(input) ? input : "{}", json);
  }
  WriteStop(whole, json.EndArray());
  WriteUsage(usage, json);
  json.EndObject();
}

std::string AnthropicWriter::Body(std::span<const v1::GenerateResponse> choices,
                                  const v1::Usage& usage) const {
  std::string body;
  JsonWriter json(body);
  WriteMessage(choices[0], usage, json);
  return body;
}

void AnthropicWriter::StartBlock(Block kind, const v1::ToolCallPart* call,
                                 std::string& events) {
  StopBlock(events);
  open_ = kind;
  AddEvent("content_block_start", events, [&](JsonWriter& json) {
    json.Key("index").Int(++index_).Key("content_block");
    if (kind == Block::kThinking) return WriteThinking("", "", json);
    if (kind == Block::kText) return WriteText("", json);
    WriteToolUse(*call, "{}", json);
  });
}

void AnthropicWriter::AddDelta(std::string_view type, std::string_view key,
                               std::string_view text,
                               std::string& events) const {
  AddEvent("content_block_delta", events, [&](JsonWriter& json) {
    json.Key("index").Int(index_).Key("delta").BeginObject();
    json.Key("type").String(type).Key(key).String(text).EndObject();
  });
}

void AnthropicWriter::StopBlock(std::string& events) {
  if (open_ == Block::kNone) return;
  if (open_ == Block::kThinking) {
    AddDelta("signature_delta", "signature", id_, events);
  }
  AddEvent("content_block_stop", events,
           [&](JsonWriter& json) { json.Key("index").Int(index_); });
  open_ = Block::kNone;
}

void AnthropicWriter::AddContent(const v1::GenerateResponse& response,
                                 std::string& events) {
  const auto add_input = [&](const v1::ToolCallPart& part) {
    AddDelta("input_json_delta", "partial_json", part.arguments_json(), events);
  };
  // A block cannot be reopened, so the rest of an earlier call goes first.
  auto part = response.tool_calls().begin();
  const auto end = response.tool_calls().end();
  for (; part != end && part->id().empty(); ++part) add_input(*part);
  if (!response.reasoning().empty()) {
    if (open_ != Block::kThinking)
      StartBlock(Block::kThinking, nullptr, events);
    if (options_.show_thinking) {
      AddDelta("thinking_delta", "thinking", response.reasoning(), events);
    }
  }
  if (!response.text().empty()) {
    if (open_ != Block::kText) StartBlock(Block::kText, nullptr, events);
    AddDelta("text_delta", "text", response.text(), events);
  }
  for (; part != end; ++part) {
    if (!part->id().empty()) StartBlock(Block::kToolUse, &*part, events);
    add_input(*part);
  }
}

std::string AnthropicWriter::Events(const v1::GenerateResponse& response) {
  constexpr size_t kUsualDeltaBytes = 160;
  std::string events;
  events.reserve(kUsualDeltaBytes);
  if (!std::exchange(started_, true)) {
    id_ = response.id();
    v1::GenerateResponse empty;
    empty.set_id(id_);
    AddEvent("message_start", events, [&](JsonWriter& json) {
      WriteMessage(empty, response.prompt_usage(), json.Key("message"));
    });
  }
  AddContent(response, events);
  if (!response.has_usage()) return events;
  StopBlock(events);
  AddEvent("message_delta", events, [&](JsonWriter& json) {
    WriteStop(response, json.Key("delta").BeginObject());
    WriteUsage(response.usage(), json.EndObject());
  });
  AddEvent("message_stop", events, [](JsonWriter& /*json*/) {});
  return events;
}

}  // namespace baton::router
