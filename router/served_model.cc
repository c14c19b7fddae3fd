#include "router/served_model.h"

#include <filesystem>
#include <utility>
#include <vector>

#include "common/files.h"
#include "common/log.h"
#include "router/client_json.h"
#include "router/field_error.h"
#include "router/request.h"
#include "text/reply_grammar.h"
#include "text/tokenizer/added_tokens.h"

namespace baton::router {
namespace {

// A template's own message can quote the whole conversation.
constexpr size_t kMaxTemplateErrorBytes = 500;

absl::Status CheckKeys(std::string_view field, std::string_view json) {
  if (!HasWideObject(json)) return absl::OkStatus();
  return BadField(field, "has an object of more than {} keys", kMaxJsonKeys);
}

// Parts of nothing but text are joined with newlines, as in every API.
void AddParts(const v1::ChatMessage& source, text::ChatMessage& message) {
  const bool has_image = HasImage(source);
  for (int i = 0; i < source.parts_size(); ++i) {
    const v1::ContentPart& part = source.parts(i);
    if (has_image) {
      message.parts.push_back({part.has_image(), part.text()});
    } else {
      message.content.append(i > 0 ? "\n" : "").append(part.text());
    }
  }
}

absl::StatusOr<text::Conversation> ToConversation(const v1::Chat& chat) {
  BATON_RETURN_IF_ERROR(
      CheckKeys("template_kwargs_json", chat.template_kwargs_json()));
  text::Conversation result{
      .kwargs_json = chat.template_kwargs_json(),
      .continue_final_message = chat.continue_final_message(),
      .allow_control_tokens = chat.allow_control_tokens(),
      .separate_reasoning = chat.separate_reasoning(),
      .at_most_one_call = chat.tool_use() == v1::Chat::TOOL_USE_AT_MOST_ONE};
  if (chat.tool_use() != v1::Chat::TOOL_USE_NONE) {
    for (const std::string& tool : chat.tools_json()) {
      BATON_RETURN_IF_ERROR(CheckKeys("tools", tool));
      result.tools_json.push_back(tool);
    }
  }
  for (const v1::ChatMessage& message : chat.messages()) {
    result.messages.push_back({.role = message.role(),
                               .content = message.content(),
                               .name = message.name(),
                               .reasoning = message.reasoning(),
                               .tool_call_id = message.tool_call_id()});
    AddParts(message, result.messages.back());
    for (const v1::ToolCall& call : message.tool_calls()) {
      BATON_RETURN_IF_ERROR(CheckKeys("messages", call.arguments_json()));
      result.messages.back().tool_calls.push_back(
          {call.id(), call.name(), call.arguments_json()});
    }
  }
  return result;
}

// For an error of the text library, whose first word is the field at fault.
absl::Status Blame(const absl::Status& error) {
  const std::string message = Excerpt(MessageOf(error), kMaxTemplateErrorBytes);
  return WithPayload(InvalidArgument("{}", message), kFieldPayload,
                     message.substr(0, message.find(' ')));
}

absl::StatusOr<text::ChatPrompt> EncodeChat(const text::ChatEncoder* encoder,
                                            const v1::Chat& chat) {
  if (encoder == nullptr) {
    return BadField("messages",
                    "cannot be used: the model has no chat template. Start "
                    "Baton with --chat-template FILE, or send a plain prompt");
  }
  BATON_ASSIGN_OR_RETURN(const text::Conversation conversation,
                         ToConversation(chat));
  absl::StatusOr<text::ChatPrompt> prompt = encoder->Encode(conversation);
  return prompt.ok() ? prompt : Blame(prompt.status());
}

absl::Status Constrain(const v1::GenerateRequest& request,
                       const text::Tokenizer* tokenizer,
                       text::ReplyOptions& reply) {
  const v1::Chat& chat = request.chat();
  text::ReplyDemands demands{.json_schema = request.json_schema(),
                             .call_required = chat.call_required(),
                             .required_tool = chat.required_tool()};
  if (reply.tools)
    demands.tools_json.assign(chat.tools_json().begin(),
                              chat.tools_json().end());
  BATON_RETURN_IF_ERROR(CheckKeys("json_schema", request.json_schema()));
  absl::StatusOr<std::string> grammar = text::ReplyGrammar(demands, reply);
  if (!grammar.ok()) return Blame(grammar.status());
  if (grammar->empty()) return absl::OkStatus();
  if (tokenizer == nullptr) {
    return BadField("json_schema",
                    "cannot be used: the model has no tokenizer.json");
  }
  if (request.min_tokens() > 0 || request.ignore_eos()) {
    return BadField(request.ignore_eos() ? "ignore_eos" : "min_tokens",
                    "cannot be used with a schema, a strict tool or a required "
                    "call, which says where the output ends");
  }
  reply.grammar = std::make_shared<const std::string>(*std::move(grammar));
  reply.calls_or_text = !request.json_schema().empty();
  // The grammar counts these as text, so none may be dropped from it.
  reply.marker_tokens = text::SpecialTokensIn(text::AllMarkers(), *tokenizer);
  return absl::OkStatus();
}

bool TakesEffort(const text::ChatEncoder& encoder) {
  const auto encode = [&encoder](std::string_view effort) {
    absl::StatusOr<text::ChatPrompt> prompt = encoder.Encode(
        {.messages = {{.role = "user", .content = "Hello"}},
         .kwargs_json = fmt::format(
             R"({{"enable_thinking": true, "reasoning_effort": "{}"}})",
             effort)});
    return prompt.ok() ? std::move(prompt->ids) : std::vector<int32_t>();
  };
  const std::vector<int32_t> high = encode("high");
  return encode("low") != high || encode("max") != high;
}

absl::Status LoadText(const std::string& model_dir,
                      const std::string& template_file, ServedModel& model) {
  BATON_ASSIGN_OR_RETURN(model.tokenizer_fingerprint,
                         TokenizerFingerprint(model_dir));
  if (model.tokenizer_fingerprint.empty()) {
    if (!template_file.empty()) {
      return InvalidArgument(
          "--chat-template cannot be used: {} has no tokenizer.json",
          model_dir);
    }
    LogWarning("{} has no tokenizer.json: serving prompts of token ids only",
               model_dir);
    return absl::OkStatus();
  }
  BATON_ASSIGN_OR_RETURN(model.tokenizer, text::Tokenizer::Load(model_dir));
  auto encoder =
      text::ChatEncoder::Load(model_dir, template_file, *model.tokenizer);
  if (absl::IsNotFound(encoder.status())) {
    LogWarning("{} has no chat template: chat needs --chat-template",
               model_dir);
    return absl::OkStatus();
  }
  BATON_ASSIGN_OR_RETURN(model.chat_encoder, std::move(encoder));
  model.takes_effort = TakesEffort(*model.chat_encoder);
  return absl::OkStatus();
}

// MiniMax's processor knows them only by their spelling.
void FindMiniMaxBrackets(const text::Tokenizer& tokenizer,
                         ImageFormat& format) {
  for (const auto& [id, token] : tokenizer.added_tokens()) {
    if (token.content == "]<]start of image[>[") format.opener = id;
    if (token.content == "]<]end of image[>[") format.closer = id;
  }
}

absl::Status LoadImages(const std::string& model_dir, const ImageLimits& limits,
                        ServedModel& model) {
  BATON_ASSIGN_OR_RETURN(Fetcher fetcher, Fetcher::Create(limits.hosts));
  BATON_ASSIGN_OR_RETURN(std::optional<ImageFormat> format,
                         ReadImageFormat(model_dir));
  if (!format) return absl::OkStatus();
  if (format->family == ImageFormat::Family::kMiniMax && model.tokenizer) {
    FindMiniMaxBrackets(*model.tokenizer, *format);
  }
  model.images = std::make_unique<ImageLoader>(*std::move(format), limits,
                                               std::move(fetcher));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ServedModel> ServedModel::Load(const std::string& model_dir,
                                              const std::string& template_file,
                                              const ImageLimits& image_limits) {
  if (std::error_code error; !std::filesystem::is_directory(model_dir, error)) {
    return NotFound("--model {}: no such folder", model_dir);
  }
  ServedModel model;
  BATON_RETURN_IF_ERROR(LoadText(model_dir, template_file, model));
  BATON_RETURN_IF_ERROR(LoadImages(model_dir, image_limits, model));
  return model;
}

absl::StatusOr<std::vector<ImageFile>> ServedModel::OpenImages(
    const v1::GenerateRequest& request, std::vector<int32_t>& ids,
    const ImageLoader::Abandoned& abandoned) const {
  if (!images) return std::vector<ImageFile>();
  return images->Open(ImagesOf(request), PromptField(request), ids, abandoned);
}

absl::StatusOr<text::ChatPrompt> ServedModel::EncodePrompt(
    const v1::GenerateRequest& request) const {
  if (!tokenizer && !request.stop().empty()) {
    return BadField("stop",
                    "cannot be used: the model has no tokenizer.json. Send "
                    "stop_token_ids instead");
  }
  BATON_ASSIGN_OR_RETURN(text::ChatPrompt prompt,
                         Tokenize(request, /*add_special_tokens=*/true));
  if (prompt.ids.empty())
    return BadField(PromptField(request), "gave no tokens");
  BATON_RETURN_IF_ERROR(Constrain(request, tokenizer.get(), prompt.reply));
  return prompt;
}

absl::StatusOr<text::ChatPrompt> ServedModel::Tokenize(
    const v1::GenerateRequest& request, bool add_special_tokens) const {
  if (const auto sources = ImagesOf(request); !images && !sources.empty()) {
    return BadField(sources[0].field,
                    "has an image, and this model takes only text");
  }
  if (request.has_token_ids()) {
    const auto& ids = request.token_ids().ids();
    return text::ChatPrompt{.ids = {ids.begin(), ids.end()}};
  }
  if (!tokenizer) {
    return BadField(PromptField(request),
                    "cannot be tokenized: the model has no tokenizer.json. "
                    "Send a prompt of token ids instead");
  }
  if (request.has_chat()) return EncodeChat(chat_encoder.get(), request.chat());
  auto ids = tokenizer->Encode(request.text(), add_special_tokens);
  if (!ids.ok()) {
    return BadField("prompt", "cannot be tokenized: {}",
                    MessageOf(ids.status()));
  }
  return text::ChatPrompt{.ids = *std::move(ids)};
}

}  // namespace baton::router
