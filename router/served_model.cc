#include "router/served_model.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/files.h"
#include "common/log.h"
#include "router/client_json.h"
#include "router/field_error.h"
#include "router/request.h"

namespace baton::router {
namespace {

// A template's own message can quote the whole conversation.
constexpr size_t kMaxTemplateErrorBytes = 500;

absl::StatusOr<std::string> Render(const text::ChatTemplate* chat_template,
                                   const v1::Chat& chat) {
  if (chat_template == nullptr) {
    return BadField("messages",
                    "cannot be used: the model has no chat template. Start "
                    "Baton with --chat-template FILE, or send a plain prompt");
  }
  OrderedJson kwargs;
  if (!chat.template_kwargs_json().empty()) {
    auto parsed = ParseClientObject(chat.template_kwargs_json());
    if (!parsed.ok()) {
      return BadField("template_kwargs_json", "is unusable: {}",
                      MessageOf(parsed.status()));
    }
    kwargs = *std::move(parsed);
  }
  OrderedJson messages = OrderedJson::array();
  for (const v1::ChatMessage& message : chat.messages()) {
    OrderedJson& entry = messages.emplace_back();
    // Templates know only the older name, and some drop other roles silently.
    entry["role"] = message.role() == "developer" ? "system" : message.role();
    entry["content"] = message.content();
    if (!message.name().empty()) entry["name"] = message.name();
  }
  absl::StatusOr<std::string> prompt =
      chat_template->Render(messages, /*add_generation_prompt=*/true, kwargs);
  if (prompt.ok()) return prompt;
  return BadField("messages", "were refused by the chat template: {}",
                  Excerpt(MessageOf(prompt.status()), kMaxTemplateErrorBytes));
}

}  // namespace

absl::StatusOr<ServedModel> ServedModel::Load(
    const std::string& model_dir, const std::string& template_file) {
  if (std::error_code error; !std::filesystem::is_directory(model_dir, error)) {
    return NotFound("--model {}: no such folder", model_dir);
  }
  ServedModel model;
  BATON_ASSIGN_OR_RETURN(model.tokenizer_fingerprint,
                         TokenizerFingerprint(model_dir));
  if (model.tokenizer_fingerprint.empty()) {
    LogWarning("{} has no tokenizer.json: serving prompts of token ids only",
               model_dir);
  } else {
    BATON_ASSIGN_OR_RETURN(model.tokenizer, text::Tokenizer::Load(model_dir));
  }
  auto chat_template = text::ChatTemplate::Load(model_dir, template_file);
  if (chat_template.ok()) {
    model.chat_template = *std::move(chat_template);
  } else if (!absl::IsNotFound(chat_template.status())) {
    return chat_template.status();
  } else if (model.tokenizer) {
    LogWarning("{} has no chat template: chat needs --chat-template",
               model_dir);
  }
  return model;
}

absl::StatusOr<std::vector<int32_t>> ServedModel::EncodePrompt(
    const v1::GenerateRequest& request) const {
  if (!tokenizer && !request.stop().empty()) {
    return BadField("stop",
                    "cannot be used: the model has no tokenizer.json. Send "
                    "stop_token_ids instead");
  }
  BATON_ASSIGN_OR_RETURN(std::vector<int32_t> ids, Tokenize(request));
  if (ids.empty()) return BadField(PromptField(request), "gave no tokens");
  return ids;
}

absl::StatusOr<std::vector<int32_t>> ServedModel::Tokenize(
    const v1::GenerateRequest& request) const {
  const std::string_view field = PromptField(request);
  std::vector<int32_t> ids;
  if (request.has_token_ids()) {
    ids.assign(request.token_ids().ids().begin(),
               request.token_ids().ids().end());
  } else if (!tokenizer) {
    return BadField(field,
                    "cannot be tokenized: the model has no tokenizer.json. "
                    "Send a prompt of token ids instead");
  } else {
    std::string rendered;
    if (request.has_chat()) {
      BATON_ASSIGN_OR_RETURN(rendered,
                             Render(chat_template.get(), request.chat()));
    }
    // A chat template writes the special tokens itself.
    auto encoded =
        tokenizer->Encode(request.has_chat() ? rendered : request.text(),
                          /*add_special_tokens=*/!request.has_chat());
    if (!encoded.ok()) {
      return BadField(field, "cannot be tokenized: {}",
                      MessageOf(encoded.status()));
    }
    ids = *std::move(encoded);
  }
  return ids;
}

}  // namespace baton::router
