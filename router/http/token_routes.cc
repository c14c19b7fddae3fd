#include "router/http/token_routes.h"

#include <utility>
#include <vector>

#include "router/field_error.h"
#include "router/http/anthropic_request.h"
#include "router/http/json_writer.h"
#include "router/http/openai_request.h"
#include "router/router.h"
#include "router/tokenize.h"

namespace baton::router {

absl::StatusOr<v1::TokenizeRequest> ParseTokenize(const Router& router,
                                                  std::string_view body) {
  BATON_ASSIGN_OR_RETURN(const ServedModel* model, router.model());
  v1::TokenizeRequest request;
  v1::GenerateRequest& prompt = *request.mutable_request();
  bool add_special_tokens = true;
  BATON_RETURN_IF_ERROR(ReadBody(body, [&](const JsonField& fields) {
    prompt.set_model(fields["model"].String().value_or(""));
    fields["return_token_strs"].RequireNeutral({"false"});
    ReadPromptImages(fields["images"], prompt);
    if (fields["messages"].present() && !fields["prompt"].present()) {
      return ReadOpenAiChat(fields, model->takes_effort,
                            *prompt.mutable_chat());
    }
    if (fields["messages"].present()) {
      fields["messages"].Reject("cannot be sent with prompt");
    }
    prompt.set_text(fields["prompt"].Required().String().value_or(""));
    add_special_tokens = fields["add_special_tokens"].Bool().value_or(true);
  }));
  request.set_omit_special_tokens(!add_special_tokens);
  return request;
}

std::string TokenizeBody(const v1::TokenizeResponse& response) {
  std::string result;
  JsonWriter json(result);
  json.BeginObject().Key("count").Int(response.token_ids_size());
  json.Key("max_model_len").Int(response.max_context());
  json.Key("tokens").Ints(response.token_ids()).EndObject();
  return result;
}

absl::StatusOr<std::string> DetokenizeBody(const Router& router,
                                           std::string_view body) {
  v1::DetokenizeRequest request;
  BATON_RETURN_IF_ERROR(ReadBody(body, [&](const JsonField& fields) {
    request.set_model(fields["model"].String().value_or(""));
    const std::vector<int32_t> ids = fields["tokens"].Required().Ints();
    request.mutable_token_ids()->Add(ids.begin(), ids.end());
  }));
  BATON_ASSIGN_OR_RETURN(const v1::DetokenizeResponse response,
                         Detokenize(router, request));
  std::string result;
  JsonWriter json(result);
  json.BeginObject().Key("prompt").String(response.text()).EndObject();
  return result;
}

absl::StatusOr<v1::TokenizeRequest> ParseCountTokens(const Router& router,
                                                     std::string_view body) {
  BATON_ASSIGN_OR_RETURN(const ServedModel* model, router.model());
  BATON_ASSIGN_OR_RETURN(AnthropicRequest parsed,
                         ParseAnthropicRequest(body, model->takes_effort));
  v1::TokenizeRequest request;
  *request.mutable_request() = std::move(parsed.generate);
  return request;
}

std::string CountTokensBody(const v1::TokenizeResponse& response) {
  return fmt::format(R"({{"input_tokens":{}}})", response.token_ids_size());
}

}  // namespace baton::router
