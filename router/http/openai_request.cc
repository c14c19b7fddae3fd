#include "router/http/openai_request.h"

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "router/client_json.h"
#include "router/field_error.h"
#include "router/http/json_fields.h"
#include "router/request.h"

namespace baton::router {
namespace {

constexpr int kDefaultCompletionTokens = 16;

// Accepts the field only if it is absent or equals one of the JSON texts that
// ask for nothing. Ignoring it would give a wrong answer quietly.
void RequireNeutral(const JsonField& field,
                    std::initializer_list<std::string_view> neutral = {}) {
  const auto matches = [&](std::string_view json) {
    return field.Equals(json);
  };
  if (!field.present() || std::ranges::any_of(neutral, matches)) return;
  field.Reject(fmt::format("is not supported: leave it out, or send {}",
                           neutral.size() > 0 ? *neutral.begin() : "null"));
}

void RefuseUnsupported(const JsonField& body) {
  RequireNeutral(body["n"], {"1"});
  RequireNeutral(body["best_of"], {"1"});
  RequireNeutral(body["echo"], {"false"});
  RequireNeutral(body["suffix"], {R"("")"});
  RequireNeutral(body["logit_bias"], {"{}"});
  RequireNeutral(body["tools"], {"[]"});
  RequireNeutral(body["tool_choice"], {R"("none")", R"("auto")"});
  RequireNeutral(body["functions"], {"[]"});
  RequireNeutral(body["function_call"], {R"("none")", R"("auto")"});
  RequireNeutral(body["response_format"], {R"({"type": "text"})", "{}"});
  RequireNeutral(body["modalities"], {R"(["text"])"});
  RequireNeutral(body["audio"]);
  RequireNeutral(body["reasoning_effort"]);
  RequireNeutral(body["verbosity"], {R"("medium")"});
  RequireNeutral(body["web_search_options"]);
}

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

void ReadStopping(const JsonField& body, v1::GenerateRequest& request) {
  // The newer name wins.
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (auto value = body[name].Int(1)) request.set_max_tokens(*value);
  }
  request.set_min_tokens(body["min_tokens"].Int().value_or(0));
  request.set_ignore_eos(body["ignore_eos"].Bool().value_or(false));
  for (const int32_t id : body["stop_token_ids"].Ints()) {
    request.add_stop_token_ids(id);
  }
  const JsonField stop = body["stop"];
  if (stop.is_string()) {
    request.add_stop(*stop.String());
  } else if (stop.is_array()) {
    for (size_t i = 0; i < stop.Length(); ++i) {
      request.add_stop(stop.At(i).Required().String().value_or(""));
    }
  } else if (stop.present()) {
    stop.RejectType("a string or an array of strings");
  }
}

void ReadCompletion(const JsonField& body, v1::GenerateRequest& request) {
  JsonField prompt = body["prompt"].Required();
  if (prompt.is_array() &&
      (prompt.At(0).is_string() || prompt.At(0).is_array())) {
    if (prompt.Length() > 1) {
      prompt.Reject("holds several prompts: send one in each request");
    }
    prompt = prompt.At(0);
  }
  if (prompt.is_string()) {
    request.set_text(*prompt.String());
  } else if (prompt.is_array()) {
    const std::vector<int32_t> ids = prompt.Ints();
    request.mutable_token_ids()->mutable_ids()->Add(ids.begin(), ids.end());
  } else {
    prompt.RejectType("a string or an array of token ids");
  }
  if (!request.has_max_tokens()) {
    request.set_max_tokens(kDefaultCompletionTokens);
  }
  if (auto count = body["logprobs"].Int(0, kMaxTopLogprobs)) {
    request.set_logprobs(*count);
  }
}

std::string ReadContent(const JsonField& content) {
  if (content.is_string()) return *content.String();
  if (!content.is_array()) {
    content.RejectType("a string or an array of text parts");
    return "";
  }
  std::string text;
  for (size_t i = 0; i < content.Length(); ++i) {
    const JsonField part = content.At(i).Required();
    const JsonField type = part["type"].Required();
    if (const auto name = type.String(); name && *name != "text") {
      type.Reject(fmt::format("is '{}', but only text parts are supported",
                              Excerpt(*name)));
    }
    if (i > 0) text += '\n';
    text += part["text"].Required().String().value_or("");
  }
  return text;
}

void ReadChat(const JsonField& body, v1::GenerateRequest& request) {
  v1::Chat& chat = *request.mutable_chat();
  const JsonField messages = body["messages"].Required();
  for (size_t i = 0; i < messages.Length() && !body.failed(); ++i) {
    const JsonField source = messages.At(i).Required();
    v1::ChatMessage& message = *chat.add_messages();
    message.set_role(source["role"].Required().String().value_or(""));
    message.set_name(source["name"].String().value_or(""));
    RequireNeutral(source["tool_calls"], {"[]"});
    RequireNeutral(source["function_call"]);
    RequireNeutral(source["audio"]);
    if (source["content"].present() || message.role() != "assistant") {
      message.set_content(ReadContent(source["content"].Required()));
    }
  }
  chat.set_template_kwargs_json(
      body["chat_template_kwargs"].ObjectText().value_or(""));

  const JsonField top = body["top_logprobs"];
  const int32_t count = top.Int(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].Bool().value_or(false)) {
    request.set_logprobs(count);
  } else if (count > 0) {
    top.Reject("needs logprobs to be true");
  }
}

}  // namespace

absl::StatusOr<OpenAiRequest> ParseOpenAiRequest(OpenAiRoute route,
                                                 std::string_view body) {
  const absl::StatusOr<OrderedJson> json = ParseClientObject(body);
  if (!json.ok()) return Annotate(json.status(), "request body");
  absl::Status error;
  const JsonField fields(*json, error);

  OpenAiRequest result;
  v1::GenerateRequest& request = result.generate;
  RefuseUnsupported(fields);
  request.set_model(fields["model"].String().value_or(""));
  request.set_cache_salt(fields["cache_salt"].String().value_or(""));
  ReadSampling(fields, request);
  ReadStopping(fields, request);
  (route == OpenAiRoute::kChat ? ReadChat : ReadCompletion)(fields, request);
  result.reply = {
      .route = route,
      .stream = fields["stream"].Bool().value_or(false),
      .include_usage =
          fields["stream_options"]["include_usage"].Bool().value_or(false),
      .logprobs = request.has_logprobs(),
      .token_ids = fields["return_token_ids"].Bool().value_or(false)};
  request.set_return_prompt_token_ids(result.reply.token_ids);
  if (!error.ok()) return error;
  return result;
}

}  // namespace baton::router
