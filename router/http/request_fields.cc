#include "router/http/request_fields.h"

#include "router/field_error.h"
#include "router/http/json_writer.h"
#include "router/images/sources.h"
#include "router/request.h"

namespace baton::router {
namespace {

void ReadSampling(const JsonField& body, v1::GenerateRequest& request) {
  if (auto value = body["temperature"].Float()) request.set_temperature(*value);
  if (auto value = body["top_k"].Int()) request.set_top_k(*value);
  if (auto value = body["top_p"].Float()) request.set_top_p(*value);
  if (auto value = body["min_p"].Float()) request.set_min_p(*value);
  if (auto value = body["repetition_penalty"].Float()) {
    request.set_repetition_penalty(*value);
  }
  request.set_presence_penalty(body["presence_penalty"].Float().value_or(0));
  request.set_frequency_penalty(body["frequency_penalty"].Float().value_or(0));
  if (auto value = body["seed"].Bits64()) request.set_seed(*value);
}

}  // namespace

void ReadSharedFields(const JsonField& body, v1::GenerateRequest& request) {
  request.set_model(body["model"].String().value_or(""));
  request.set_cache_salt(body["cache_salt"].String().value_or(""));
  ReadSampling(body, request);
  request.set_min_tokens(body["min_tokens"].Int().value_or(0));
  request.set_ignore_eos(body["ignore_eos"].Bool().value_or(false));
  for (const int32_t id : body["stop_token_ids"].Ints()) {
    request.add_stop_token_ids(id);
  }
  request.set_priority(body["priority"].Int().value_or(0));
  const float seconds = body["timeout"].Float().value_or(0);
  if (seconds < 0 || seconds > kMaxTimeoutSeconds) {
    body["timeout"].RejectType(
        fmt::format("from 0 to {} seconds", kMaxTimeoutSeconds));
  }
  request.set_timeout_seconds(seconds);
}

std::string ReadText(const JsonField& content) {
  if (content.is_string()) return *content.String();
  if (content.present() && !content.is_array()) {
    content.RejectType("a string or an array of text parts");
  }
  std::string text;
  for (size_t i = 0; i < content.Length() && !content.failed(); ++i) {
    const JsonField part = content.At(i).Required();
    ReadPartType(part, {"text"});
    if (i > 0) text += '\n';
    text += part["text"].Required().String().value_or("");
  }
  return text;
}

std::string ReadPartType(const JsonField& part,
                         std::initializer_list<std::string_view> supported) {
  const JsonField type = part["type"].Required();
  const std::string name = type.String().value_or("");
  for (const char* medium : {"audio", "video"}) {
    if (name.find(medium) == name.npos) continue;
    type.Reject(
        fmt::format("is '{}', and {} is not supported", Excerpt(name), medium));
  }
  return type.OneOf(supported);
}

void ReadContent(const JsonField& content,
                 void (*read_part)(const JsonField&, v1::ContentPart&),
                 v1::ChatMessage& message) {
  for (size_t i = 0;
       content.is_array() && i < content.Length() && !content.failed(); ++i) {
    read_part(content.At(i).Required(), *message.add_parts());
  }
  if (HasImage(message)) return;
  message.clear_parts();
  message.set_content(ReadText(content));
}

size_t CountTools(const JsonField& tools) {
  const size_t count = tools.Length();
  if (count <= kMaxTools) return count;
  tools.Reject(fmt::format("has {} tools; the limit is {}", count, kMaxTools));
  return 0;
}

void CheckTool(const JsonField& tool, const std::string& schema) {
  if (tool["name"].Required().String() == "") {
    tool["name"].Reject("must not be empty");
  }
  tool["description"].String();
  tool[schema].Keys();
  tool["strict"].Bool();
}

void RequireTool(const JsonField& name, v1::Chat& chat) {
  chat.set_call_required(true);
  chat.set_required_tool(name.Required().String().value_or(""));
  if (chat.required_tool().empty()) name.Reject("must not be empty");
}

std::string ReadEffort(const JsonField& field, std::string_view usual,
                       bool takes_effort) {
  std::string effort =
      field.OneOf({"minimal", "low", "medium", "high", "xhigh", "max"});
  if (takes_effort || effort.empty()) return effort;
  if (effort != usual) {
    field.Reject(
        fmt::format("cannot be '{}': the model's chat template has no levels "
                    "of effort. Leave it out, or send '{}'",
                    effort, usual));
  }
  return "";
}

void ReadTemplateFields(const JsonField& body, const Thinking& thinking,
                        v1::Chat& chat) {
  chat.set_allow_control_tokens(
      body["allow_control_tokens"].Bool().value_or(false));
  const JsonField given = body["chat_template_kwargs"];
  std::string kwargs;
  JsonWriter json(kwargs);
  json.BeginObject();
  // Of two equal keys, the later counts.
  if (thinking.enabled && !given["thinking"].present()) {
    json.Key("enable_thinking").Bool(*thinking.enabled);
  }
  if (!thinking.effort.empty()) {
    json.Key("reasoning_effort").String(thinking.effort);
  }
  for (const std::string& key : given.Keys()) {
    json.Key(key).Raw(given[key].Text());
  }
  json.EndObject();
  if (kwargs != "{}") chat.set_template_kwargs_json(kwargs);
}

}  // namespace baton::router
