#include "router/tokenize.h"

#include <span>

#include "router/field_error.h"
#include "router/request.h"
#include "router/router.h"

namespace baton::router {

absl::StatusOr<v1::TokenizeResponse> Tokenize(
    const Router& router, const v1::TokenizeRequest& request) {
  const v1::GenerateRequest& prompt = request.request();
  BATON_RETURN_IF_ERROR(CheckModelName(prompt.model(), router.model_name()));
  BATON_RETURN_IF_ERROR(ValidatePrompt(prompt));
  BATON_ASSIGN_OR_RETURN(const ServedModel* model, router.model());
  BATON_ASSIGN_OR_RETURN(
      text::ChatPrompt encoded,
      model->Tokenize(prompt, !request.omit_special_tokens()));
  BATON_RETURN_IF_ERROR(
      model->OpenImages(prompt, encoded.ids, nullptr).status());
  v1::TokenizeResponse response;
  response.mutable_token_ids()->Add(encoded.ids.begin(), encoded.ids.end());
  response.set_max_context(router.ListModels().models(0).max_context());
  return response;
}

absl::StatusOr<v1::DetokenizeResponse> Detokenize(
    const Router& router, const v1::DetokenizeRequest& request) {
  BATON_RETURN_IF_ERROR(CheckModelName(request.model(), router.model_name()));
  BATON_ASSIGN_OR_RETURN(const ServedModel* model, router.model());
  if (!model->tokenizer) {
    return BadField("tokens",
                    "cannot be decoded: the model has no tokenizer.json");
  }
  const std::span<const int32_t> ids(request.token_ids().data(),
                                     request.token_ids_size());
  // A token can be a hundred times the size of its id.
  size_t bytes = 0;
  for (const int32_t id : ids) {
    // Models pad their vocabularies, so a larger id may well have been sampled.
    if (id < 0) return BadField("tokens", "has the negative id {}", id);
    bytes += model->tokenizer->TokenBytes(id).size();
  }
  if (bytes > kMaxRequestBytes) {
    return BadField("tokens", "spell {} bytes; the limit is {}", bytes,
                    kMaxRequestBytes);
  }
  v1::DetokenizeResponse response;
  response.set_text(
      model->tokenizer->Decode(ids, /*skip_special_tokens=*/false));
  return response;
}

}  // namespace baton::router
