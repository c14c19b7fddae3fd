#include "router/http/openai_response.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "common/status.h"
#include "text/unicode.h"

namespace baton::router {
namespace {

// As a double it prints with every digit, so a client reads back the very same
// value. JSON has no infinity; OpenAI writes -9999.
double Logprob(const v1::TokenLogprob& token) {
  return std::isfinite(token.logprob()) ? token.logprob() : -9999.0;
}

std::string IdName(const v1::TokenLogprob& token) {
  return fmt::format("token_id:{}", token.id());
}

std::string TokenName(const v1::TokenLogprob& token) {
  if (token.text().empty()) return IdName(token);
  if (text::FindInvalidUtf8(token.text()) == std::string_view::npos)
    return token.text();
  std::string name = "bytes:";
  for (const unsigned char byte : token.text()) {
    name += fmt::format("\\x{:02x}", byte);
  }
  return name;
}

void WriteAlternatives(const v1::TokenLogprobs& entry, JsonWriter& json) {
  const std::string chosen = TokenName(entry.chosen());
  std::vector<std::string> taken = {chosen};
  bool has_chosen = false;
  json.BeginObject();
  for (const v1::TokenLogprob& token : entry.top()) {
    std::string name = TokenName(token);
    if (token.id() == entry.chosen().id()) {
      has_chosen = true;
    } else if (std::ranges::find(taken, name) != taken.end()) {
      // Two ids can spell the same text, as a letter and its byte token do.
      name = IdName(token);
    }
    json.Key(name).Double(Logprob(token));
    taken.push_back(std::move(name));
  }
  // As at OpenAI, the sampled token is there even if it was not likely.
  if (!has_chosen) json.Key(chosen).Double(Logprob(entry.chosen()));
  json.EndObject();
}

void WriteCompletionLogprobs(const v1::GenerateResponse& response,
                             JsonWriter& json) {
  std::vector<const v1::TokenLogprobs*> entries;
  for (const auto* list : {&response.prompt_logprobs(), &response.logprobs()}) {
    for (const v1::TokenLogprobs& entry : *list) entries.push_back(&entry);
  }
  // Nothing predicts a prompt's first token.
  const bool echoes = !response.prompt_logprobs().empty();
  const auto predicted = std::span(entries).subspan(echoes ? 1 : 0);
  json.BeginObject().Key("tokens").BeginArray();
  for (const auto* entry : entries) json.String(TokenName(entry->chosen()));
  json.EndArray().Key("token_logprobs").BeginArray();
  if (echoes) json.Null();
  for (const auto* entry : predicted) json.Double(Logprob(entry->chosen()));
  json.EndArray().Key("top_logprobs").BeginArray();
  if (echoes) json.Null();
  for (const auto* entry : predicted) WriteAlternatives(*entry, json);
  json.EndArray().Key("text_offset").BeginArray();
  for (const auto* entry : entries) json.Int(entry->text_offset());
  json.EndArray().EndObject();
}

JsonWriter& WriteTokenFields(const v1::TokenLogprob& token, JsonWriter& json) {
  json.Key("token").String(TokenName(token));
  json.Key("logprob").Double(Logprob(token));
  json.Key("bytes").BeginArray();
  for (const unsigned char byte : token.text()) json.Int(byte);
  return json.EndArray();
}

void WriteChatLogprobs(const v1::GenerateResponse& response, JsonWriter& json) {
  json.BeginObject().Key("content").BeginArray();
  for (const v1::TokenLogprobs& entry : response.logprobs()) {
    WriteTokenFields(entry.chosen(), json.BeginObject());
    json.Key("top_logprobs").BeginArray();
    for (const v1::TokenLogprob& token : entry.top()) {
      WriteTokenFields(token, json.BeginObject()).EndObject();
    }
    json.EndArray().EndObject();
  }
  json.EndArray().EndObject();
}

// Clients append every string of a streamed call, so only its first part may
// carry the id and the name.
void WriteToolCall(const v1::ToolCallPart& part, bool streamed,
                   JsonWriter& json) {
  const bool first = !part.id().empty();
  json.BeginObject();
  if (streamed) json.Key("index").Int(part.index());
  if (first) json.Key("id").String(part.id()).Key("type").String("function");
  json.Key("function").BeginObject();
  if (first) json.Key("name").String(part.name());
  json.Key("arguments").String(part.arguments_json());
  json.EndObject().EndObject();
}

std::string_view FinishName(v1::FinishReason reason) {
  switch (reason) {
    case v1::FINISH_REASON_UNSPECIFIED:
      return "";
    case v1::FINISH_REASON_LENGTH:
      return "length";
    case v1::FINISH_REASON_TOOL_CALLS:
      return "tool_calls";
    default:
      return "stop";
  }
}

void WriteUsage(const v1::Usage& usage, JsonWriter& json) {
  json.Key("usage").BeginObject();
  json.Key("prompt_tokens").Int(usage.prompt_tokens());
  json.Key("completion_tokens").Int(usage.completion_tokens());
  json.Key("total_tokens")
      .Int(int64_t{usage.prompt_tokens()} + usage.completion_tokens());
  json.Key("prompt_tokens_details").BeginObject();
  json.Key("cached_tokens").Int(usage.cached_tokens());
  json.EndObject().EndObject();
}

}  // namespace

OpenAiWriter::OpenAiWriter(const OpenAiOptions& options, std::string model,
                           int64_t created, std::string echo)
    : options_(options),
      model_(std::move(model)),
      created_(created),
      echo_(std::move(echo)) {}

std::string OpenAiWriter::Head(const std::string& id) const {
  std::string head;
  JsonWriter json(head);
  json.BeginObject().Key("id").String((chat() ? "chatcmpl-" : "cmpl-") + id);
  json.Key("object").String(!chat()           ? "text_completion"
                            : options_.stream ? "chat.completion.chunk"
                                              : "chat.completion");
  json.Key("created").Int(created_).Key("model").String(model_).Key("choices");
  return head;
}

void OpenAiWriter::WriteMessage(const v1::GenerateResponse& response,
                                JsonWriter& json) const {
  const bool reasons = options_.show_reasoning && !response.reasoning().empty();
  const bool calls = !response.tool_calls().empty();
  json.Key(options_.stream ? "delta" : "message").BeginObject();
  if (!started_[response.choice()]) json.Key("role").String("assistant");
  if (calls || (reasons && options_.stream)) {
    json.Key("content").StringOrNull(response.text());
  } else {
    json.Key("content").String(response.text());
  }
  if (reasons) {
    // DeepSeek's name and vLLM's. Each has clients that read no other.
    json.Key("reasoning_content").String(response.reasoning());
    json.Key("reasoning").String(response.reasoning());
  }
  if (calls) {
    json.Key("tool_calls").BeginArray();
    for (const v1::ToolCallPart& part : response.tool_calls()) {
      WriteToolCall(part, options_.stream, json);
    }
    json.EndArray();
  }
  json.EndObject();
}

void OpenAiWriter::WriteChoice(const v1::GenerateResponse& response,
                               JsonWriter& json) const {
  json.BeginObject().Key("index").Int(response.choice());
  if (chat()) {
    WriteMessage(response, json);
  } else if (started_[response.choice()]) {
    json.Key("text").String(response.text());
  } else {
    json.Key("text").String(echo_ + response.text());
  }
  json.Key("finish_reason").StringOrNull(FinishName(response.finish_reason()));
  if (options_.token_ids) json.Key("token_ids").Ints(response.token_ids());
  if (!chat() && !response.prompt_token_ids().empty()) {
    json.Key("prompt_token_ids").Ints(response.prompt_token_ids());
  }
  json.Key("logprobs");
  if (options_.logprobs) {
    (chat() ? WriteChatLogprobs : WriteCompletionLogprobs)(response, json);
  } else {
    json.Null();
  }
  json.EndObject();
}

void OpenAiWriter::WriteChoices(std::span<const v1::GenerateResponse> choices,
                                JsonWriter& json) const {
  json.BeginArray();
  for (const v1::GenerateResponse& choice : choices) WriteChoice(choice, json);
  json.EndArray();
  if (chat() && started_.none() && !choices[0].prompt_token_ids().empty()) {
    json.Key("prompt_token_ids").Ints(choices[0].prompt_token_ids());
  }
}

std::string OpenAiWriter::Body(std::span<const v1::GenerateResponse> choices,
                               const v1::Usage& usage) const {
  std::string body = Head(choices[0].id());
  JsonWriter json(body);
  WriteChoices(choices, json);
  WriteUsage(usage, json);
  json.EndObject();
  return body;
}

std::string OpenAiWriter::Events(const v1::GenerateResponse& response) {
  constexpr size_t kUsualChoiceBytes = 192;
  if (event_head_.empty()) event_head_ = "data: " + Head(response.id());
  std::string events;
  events.reserve(event_head_.size() + kUsualChoiceBytes);
  JsonWriter chunk(events += event_head_);
  WriteChoices({&response, 1}, chunk);
  started_.set(response.choice());
  if (options_.include_usage) chunk.Key("usage").Null();
  chunk.EndObject();
  events += "\n\n";
  if (!response.has_usage()) return events;
  if (options_.include_usage) {
    JsonWriter last(events += event_head_);
    WriteUsage(response.usage(), last.BeginArray().EndArray());
    last.EndObject();
    events += "\n\n";
  }
  return events + "data: [DONE]\n\n";
}

std::string ModelBody(const v1::ListModelsResponse::Model& model,
                      int64_t created) {
  std::string body;
  JsonWriter json(body);
  json.BeginObject().Key("id").String(model.name());
  json.Key("object").String("model").Key("created").Int(created);
  json.Key("owned_by").String("baton");
  // vLLM's name for it. Unknown while no worker is usable.
  if (model.max_context() > 0) {
    json.Key("max_model_len").Int(model.max_context());
  }
  // Anthropic's clients use the same routes, and read these.
  json.Key("type").String("model").Key("display_name").String(model.name());
  json.Key("lifecycle").String("active");
  json.Key("created_at")
      .String(absl::FormatTime("%Y-%m-%dT%H:%M:%SZ",
                               absl::FromUnixSeconds(created),
                               absl::UTCTimeZone()));
  json.EndObject();
  return body;
}

std::string ModelListBody(const v1::ListModelsResponse& models,
                          int64_t created) {
  std::string body;
  JsonWriter json(body);
  json.BeginObject().Key("object").String("list").Key("data").BeginArray();
  for (const auto& model : models.models()) json.Raw(ModelBody(model, created));
  json.EndArray().Key("has_more").Bool(false).EndObject();
  return body;
}

}  // namespace baton::router
