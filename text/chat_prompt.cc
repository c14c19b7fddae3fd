#include "text/chat_prompt.h"

#include <utility>

#include "common/status.h"
#include "text/chat/control_tokens.h"
#include "text/chat/deepseek.h"
#include "text/chat/probe.h"
#include "text/chat/variables.h"
#include "text/chat_template.h"
#include "text/error.h"
#include "text/marks.h"
#include "text/reply/scanner.h"
#include "text/settings.h"

namespace baton::text {
namespace {

absl::StatusOr<std::unique_ptr<ChatTemplate>> LoadTemplate(
    const std::string& model_dir, const std::string& template_file) {
  auto own = ChatTemplate::Load(model_dir, template_file);
  if (!absl::IsNotFound(own.status())) return own;
  BATON_ASSIGN_OR_RETURN(const Settings settings,
                         Catch([&] { return ReadSettings(model_dir); }));
  if (settings.model_type != "deepseek_v32") return own;
  return ChatTemplate::FromSource(std::string(DeepSeekV32Template()));
}

ReplyFormat DetectFormat(const ChatTemplate& chat_template,
                         const Tokenizer& tokenizer) {
  std::string evidence = chat_template.source();
  // A model may reason although its template says nothing of it.
  for (const auto& [id, token] : tokenizer.added_tokens()) {
    if (token.content == "</think>") evidence += token.content;
  }
  return DetectReplyFormat(evidence);
}

// Cuts off what the template put after the last message's content.
absl::Status CutAtEndMark(std::string& text) {
  const size_t at = text.rfind(kEndMark);
  if (at == text.npos) {
    return InvalidArgument(
        "continue_final_message cannot be used: the chat template omits the "
        "last message's content");
  }
  // A template that trims the space after the mark would trim those before it.
  const bool trims = text.compare(at + kMarkBytes, 1, " ") != 0;
  text.resize(at);
  if (trims) text.resize(WithoutTrailingBlanks(text).size());
  return absl::OkStatus();
}

bool EndsInReasoning(const Conversation& conversation, std::string_view prompt,
                     const ReplyFormat& format) {
  if (format.think_open.empty()) return false;
  if (WithoutTrailingBlanks(prompt).ends_with(format.think_open)) return true;
  if (!conversation.continue_final_message) return false;
  const std::string& begun = conversation.messages.back().content;
  return WithoutLeadingBlanks(begun).starts_with(format.think_open) &&
         begun.find(format.think_close) == begun.npos;
}

}  // namespace

struct ChatEncoder::Parts {
  const Tokenizer* tokenizer;
  ControlTokens controls;
  std::unique_ptr<ChatTemplate> marked;
  std::unique_ptr<ChatTemplate> unmarked;  // For allow_control_tokens.
  Dialect dialect;
  std::vector<int32_t> think_tokens;
  std::vector<int32_t> tool_tokens;
};

absl::StatusOr<std::unique_ptr<ChatEncoder>> ChatEncoder::Load(
    const std::string& model_dir, const std::string& template_file,
    const Tokenizer& tokenizer) {
  BATON_ASSIGN_OR_RETURN(const auto chat_template,
                         LoadTemplate(model_dir, template_file));
  const ReplyFormat format = DetectFormat(*chat_template, tokenizer);
  const std::vector<std::string_view> markers = ToolMarkers(format.tools);
  std::string vocabulary = chat_template->source();
  vocabulary.append(format.think_open).append(format.think_close);
  for (const std::string_view marker : markers) vocabulary += marker;

  auto parts = std::make_unique<Parts>(
      Parts{&tokenizer, ControlTokens(tokenizer, vocabulary)});
  BATON_ASSIGN_OR_RETURN(parts->marked,
                         chat_template->WithMarks([&](std::string_view text) {
                           return parts->controls.Mark(text);
                         }));
  BATON_ASSIGN_OR_RETURN(parts->unmarked,
                         chat_template->WithMarks([](std::string_view text) {
                           return std::string(text);
                         }));
  parts->dialect = ProbeTemplate(*parts->marked, format, parts->controls);
  parts->think_tokens =
      SpecialTokensIn({format.think_open, format.think_close}, tokenizer);
  parts->tool_tokens = SpecialTokensIn(markers, tokenizer);
  return std::unique_ptr<ChatEncoder>(new ChatEncoder(std::move(parts)));
}

ChatEncoder::ChatEncoder(std::unique_ptr<const Parts> parts)
    : parts_(std::move(parts)) {}

ChatEncoder::~ChatEncoder() = default;

const ReplyFormat& ChatEncoder::format() const {
  return parts_->dialect.format;
}

absl::StatusOr<ChatPrompt> ChatEncoder::Encode(
    const Conversation& conversation) const {
  const Parts& parts = *parts_;
  const bool guarded = !conversation.allow_control_tokens;
  BATON_ASSIGN_OR_RETURN(
      Rendering rendering,
      RenderConversation(conversation,
                         guarded ? *parts.marked : *parts.unmarked,
                         parts.dialect, guarded ? &parts.controls : nullptr));
  if (conversation.continue_final_message) {
    BATON_RETURN_IF_ERROR(CutAtEndMark(rendering.text));
  }
  const std::string text = WithoutMarks(rendering.text);
  absl::StatusOr<std::vector<int32_t>> ids =
      guarded ? parts.controls.Encode(rendering.text)
              : parts.tokenizer->Encode(text, /*add_special_tokens=*/false);
  if (!ids.ok()) {
    return InvalidArgument("messages cannot be tokenized: {}",
                           MessageOf(ids.status()));
  }
  ReplyOptions reply = {
      .format = format(),
      .tools = std::move(rendering.tools),
      .separate_reasoning = conversation.separate_reasoning,
      .at_most_one_call = conversation.at_most_one_call,
      .in_reasoning = EndsInReasoning(conversation, text, format()),
      .may_reason =
          !format().think_close.empty() && !rendering.thinking_is_off &&
          !WithoutTrailingBlanks(text).ends_with(format().think_close),
      .continues = conversation.continue_final_message &&
                   !conversation.messages.back().content.empty()};
  if (reply.tools) reply.marker_tokens = parts.tool_tokens;
  if (reply.tools || reply.separate_reasoning) {
    reply.marker_tokens.insert(reply.marker_tokens.end(),
                               parts.think_tokens.begin(),
                               parts.think_tokens.end());
  }
  return ChatPrompt{*std::move(ids), std::move(reply)};
}

}  // namespace baton::text
