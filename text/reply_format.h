// How each family of models writes its reasoning and its tool calls.
#ifndef BATON_TEXT_REPLY_FORMAT_H_
#define BATON_TEXT_REPLY_FORMAT_H_

#include <cstdint>
#include <string_view>
#include <vector>

namespace baton::text {

class Tokenizer;

enum class ToolFormat {
  kNone,  // Unknown: tools cannot be offered to this model.
  kLlama3,
  kHermes,
  kQwenCoder,
  kDeepSeekV3,  // And R1.
  kDeepSeekV31,
  kDsml,  // DeepSeek-V3.2.
  kGlm,
  kMiniMaxM3,
  kKimi,
  kGemma4,
};

// "none", "llama3", "hermes" and so on.
std::string_view ToolFormatName(ToolFormat format);

struct ReplyFormat {
  ToolFormat tools = ToolFormat::kNone;
  // Static strings; empty if the model does not reason.
  std::string_view think_open;
  std::string_view think_close;
};

// Goes by the markers that a chat template's source spells.
ReplyFormat DetectReplyFormat(std::string_view template_source);

// The fixed strings that calls in `format` are made of.
std::vector<std::string_view> ToolMarkers(ToolFormat format);
// Those of every format, and every family's around reasoning.
std::vector<std::string_view> AllMarkers();

// The special tokens that are part of one of `markers`.
std::vector<int32_t> SpecialTokensIn(
    const std::vector<std::string_view>& markers, const Tokenizer& tokenizer);

}  // namespace baton::text

#endif  // BATON_TEXT_REPLY_FORMAT_H_
