#include "router/http/openai_response.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "router/field_error.h"
#include "text/unicode.h"

namespace baton::router {
namespace {

constexpr char kDone[] = "data: [DONE]\n\n";

// Errors may quote bytes that are not UTF-8.
std::string Dump(const OrderedJson& json) {
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

std::string Event(const OrderedJson& json) {
  return "data: " + Dump(json) + "\n\n";
}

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

OrderedJson CompletionLogprobs(const v1::GenerateResponse& response) {
  OrderedJson tokens = OrderedJson::array();
  OrderedJson logprobs = OrderedJson::array();
  OrderedJson tops = OrderedJson::array();
  OrderedJson offsets = OrderedJson::array();
  for (const v1::TokenLogprobs& entry : response.logprobs()) {
    const std::string chosen = TokenName(entry.chosen());
    tokens.push_back(chosen);
    logprobs.push_back(Logprob(entry.chosen()));
    offsets.push_back(entry.text_offset());
    OrderedJson& top = tops.emplace_back(OrderedJson::object());
    for (const v1::TokenLogprob& token : entry.top()) {
      std::string name = TokenName(token);
      // Two ids can spell the same text, as a letter and its byte token do.
      if (token.id() != entry.chosen().id() &&
          (name == chosen || top.contains(name))) {
        name = IdName(token);
      }
      top[name] = Logprob(token);
    }
    // As at OpenAI, the sampled token is there even if it was not likely.
    top[chosen] = Logprob(entry.chosen());
  }
  OrderedJson result;
  result["tokens"] = std::move(tokens);
  result["token_logprobs"] = std::move(logprobs);
  result["top_logprobs"] = std::move(tops);
  result["text_offset"] = std::move(offsets);
  return result;
}

OrderedJson ChatToken(const v1::TokenLogprob& token) {
  OrderedJson result;
  result["token"] = TokenName(token);
  result["logprob"] = Logprob(token);
  result["bytes"] =
      std::vector<uint8_t>(token.text().begin(), token.text().end());
  return result;
}

OrderedJson ChatLogprobs(const v1::GenerateResponse& response) {
  OrderedJson result;
  OrderedJson& content = result["content"] = OrderedJson::array();
  for (const v1::TokenLogprobs& entry : response.logprobs()) {
    OrderedJson& item = content.emplace_back(ChatToken(entry.chosen()));
    OrderedJson& top = item["top_logprobs"] = OrderedJson::array();
    for (const v1::TokenLogprob& token : entry.top()) {
      top.push_back(ChatToken(token));
    }
  }
  return result;
}

OrderedJson Ids(const google::protobuf::RepeatedField<int32_t>& ids) {
  return std::vector<int32_t>(ids.begin(), ids.end());
}

OrderedJson FinishReason(v1::FinishReason reason) {
  if (reason == v1::FINISH_REASON_UNSPECIFIED) return nullptr;
  return reason == v1::FINISH_REASON_LENGTH ? "length" : "stop";
}

OrderedJson Usage(const v1::Usage& usage) {
  OrderedJson result;
  result["prompt_tokens"] = usage.prompt_tokens();
  result["completion_tokens"] = usage.completion_tokens();
  result["total_tokens"] = usage.prompt_tokens() + usage.completion_tokens();
  result["prompt_tokens_details"]["cached_tokens"] = usage.cached_tokens();
  return result;
}

int HttpStatus(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

OrderedJson Error(const absl::Status& error, int http_status) {
  const auto payload = [&error](const char* key) -> OrderedJson {
    const auto value = error.GetPayload(key);
    if (!value) return nullptr;
    return std::string(*value);
  };
  OrderedJson result;
  OrderedJson& fields = result["error"];
  fields["message"] = MessageOf(error);
  fields["type"] = http_status >= 500   ? "server_error"
                   : http_status == 429 ? "rate_limit_error"
                                        : "invalid_request_error";
  fields["param"] = payload(kFieldPayload);
  fields["code"] = payload(kReasonPayload);
  return result;
}

OrderedJson Model(const v1::ListModelsResponse::Model& model, int64_t created) {
  OrderedJson result;
  result["id"] = model.name();
  result["object"] = "model";
  result["created"] = created;
  result["owned_by"] = "baton";
  // vLLM's name for it. Unknown while no worker is usable.
  if (model.max_context() > 0) result["max_model_len"] = model.max_context();
  return result;
}

}  // namespace

OpenAiWriter::OpenAiWriter(const ReplyOptions& options, std::string model,
                           int64_t created)
    : options_(options), model_(std::move(model)), created_(created) {}

OrderedJson OpenAiWriter::Envelope(const v1::GenerateResponse& response) const {
  const bool chat = options_.route == OpenAiRoute::kChat;
  OrderedJson result;
  result["id"] = (chat ? "chatcmpl-" : "cmpl-") + response.id();
  result["object"] = !chat             ? "text_completion"
                     : options_.stream ? "chat.completion.chunk"
                                       : "chat.completion";
  result["created"] = created_;
  result["model"] = model_;
  result["choices"] = OrderedJson::array();
  return result;
}

OrderedJson OpenAiWriter::WithChoice(
    const v1::GenerateResponse& response) const {
  const bool chat = options_.route == OpenAiRoute::kChat;
  OrderedJson result = Envelope(response);
  OrderedJson choice;
  choice["index"] = 0;
  if (chat) {
    OrderedJson& message = choice[options_.stream ? "delta" : "message"];
    if (!started_) message["role"] = "assistant";
    message["content"] = response.text();
  } else {
    choice["text"] = response.text();
  }
  choice["finish_reason"] = FinishReason(response.finish_reason());
  if (options_.token_ids) choice["token_ids"] = Ids(response.token_ids());
  if (!response.prompt_token_ids().empty()) {
    (chat ? result : choice)["prompt_token_ids"] =
        Ids(response.prompt_token_ids());
  }
  // Last, because an ordered object copies its members when it grows.
  OrderedJson& logprobs = choice["logprobs"];
  if (options_.logprobs) {
    logprobs = chat ? ChatLogprobs(response) : CompletionLogprobs(response);
  }
  if (!options_.stream) {
    result["usage"] = Usage(response.usage());
  } else if (options_.include_usage) {
    result["usage"] = nullptr;
  }
  result["choices"].push_back(std::move(choice));
  return result;
}

std::string OpenAiWriter::Body(const v1::GenerateResponse& whole) const {
  return Dump(WithChoice(whole));
}

std::string OpenAiWriter::Events(const v1::GenerateResponse& response) {
  std::string events = Event(WithChoice(response));
  started_ = true;
  if (response.finish_reason() == v1::FINISH_REASON_UNSPECIFIED) return events;
  if (options_.include_usage) {
    OrderedJson last = Envelope(response);
    last["usage"] = Usage(response.usage());
    events += Event(last);
  }
  return events + kDone;
}

HttpResponse ErrorResponse(const absl::Status& error, int http_status) {
  if (http_status == 0) http_status = HttpStatus(error.code());
  return {.status = http_status, .body = Dump(Error(error, http_status))};
}

// No [DONE] follows: a client that overlooks the error must not take the stream
// for a complete one.
std::string ErrorEvents(const absl::Status& error) {
  return Event(Error(error, HttpStatus(error.code())));
}

std::string ModelListBody(const v1::ListModelsResponse& models,
                          int64_t created) {
  OrderedJson result;
  result["object"] = "list";
  for (const auto& model : models.models()) {
    result["data"].push_back(Model(model, created));
  }
  return Dump(result);
}

}  // namespace baton::router
