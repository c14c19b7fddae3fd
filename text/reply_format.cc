#include "text/reply_format.h"

#include <array>

#include "text/reply/markers.h"
#include "text/tokenizer.h"
#include "text/tokenizer/added_tokens.h"

namespace baton::text {

using enum ToolFormat;

namespace {

constexpr std::array<std::string_view, 11> kFormatNames = {
    "none", "llama3", "hermes",     "qwen_coder", "deepseek_v3", "deepseek_v31",
    "dsml", "glm",    "minimax_m3", "kimi",       "gemma4"};
constexpr ReplyFormat kThinking = {.think_open = "<think>",
                                   .think_close = "</think>"};
constexpr ReplyFormat kMiniMaxThinking = {.think_open = "<mm:think>",
                                          .think_close = "</mm:think>"};
constexpr ReplyFormat kGemmaThinking = {.think_open = "<|channel>thought",
                                        .think_close = "<channel|>"};

}  // namespace

std::string_view ToolFormatName(ToolFormat format) {
  return kFormatNames[static_cast<size_t>(format)];
}

Markers MarkersOf(ToolFormat format) {
  switch (format) {
    case kNone:
      break;
    case kLlama3:
      return {.section_open = "<|python_tag|>", .call_open = "{"};
    case kHermes:
      return {.section_open = "<tool_call>",
              .section_close = "</tool_call>",
              .call_open = "{"};
    case kQwenCoder:
      return {.section_open = "<tool_call>",
              .section_close = "</tool_call>",
              .call_open = "<function=",
              .name_close = ">",
              .call_close = "</function>",
              .key_open = "<parameter=",
              .key_close = ">",
              .value_close = "</parameter>"};
    case kDeepSeekV3:
    case kDeepSeekV31:
      return {.section_open = "<｜tool▁calls▁begin｜>",
              .section_close = "<｜tool▁calls▁end｜>",
              .call_open = "<｜tool▁call▁begin｜>",
              .name_close = kDeepSeekSeparator,
              .call_close = "<｜tool▁call▁end｜>"};
    case kDsml:
      return {.section_open = "<｜DSML｜function_calls>",
              .section_close = "</｜DSML｜function_calls>",
              .call_open = "<｜DSML｜invoke name=\"",
              .name_close = "\">",
              .call_close = "</｜DSML｜invoke>",
              .key_open = "<｜DSML｜parameter name=\"",
              .key_close = "\" string=\"",
              .value_close = "</｜DSML｜parameter>"};
    case kGlm:
      return {.section_open = "<tool_call>",
              .call_close = "</tool_call>",
              .key_open = "<arg_key>",
              .key_close = "</arg_key>",
              .value_open = "<arg_value>",
              .value_close = "</arg_value>"};
    case kMiniMaxM3:
      return {.section_open = "]<]minimax[>[<tool_call>",
              .section_close = "]<]minimax[>[</tool_call>",
              .call_open = "]<]minimax[>[<invoke name=\"",
              .name_close = "\">"};
    case kKimi:
      return {.section_open = "<|tool_calls_section_begin|>",
              .section_close = "<|tool_calls_section_end|>",
              .call_open = "<|tool_call_begin|>",
              .name_close = "<|tool_call_argument_begin|>",
              .call_close = "<|tool_call_end|>"};
    case kGemma4:
      return {.section_open = "<|tool_call>",
              .section_close = "<tool_call|>",
              .call_open = "call:",
              .value_close = kGemmaQuote};
  }
  return {};
}

std::vector<std::string_view> ToolMarkers(ToolFormat format) {
  const Markers m = MarkersOf(format);
  std::vector<std::string_view> all = {
      m.section_open, m.section_close, m.call_open,  m.name_close, m.call_close,
      m.key_open,     m.key_close,     m.value_open, m.value_close};
  std::erase(all, std::string_view());
  return all;
}

std::vector<std::string_view> AllMarkers() {
  std::vector<std::string_view> all = {
      kThinking.think_open,        kThinking.think_close,
      kMiniMaxThinking.think_open, kMiniMaxThinking.think_close,
      kGemmaThinking.think_open,   kGemmaThinking.think_close};
  for (size_t format = 0; format < kFormatNames.size(); ++format) {
    const auto markers = ToolMarkers(static_cast<ToolFormat>(format));
    all.insert(all.end(), markers.begin(), markers.end());
  }
  return all;
}

std::vector<int32_t> SpecialTokensIn(
    const std::vector<std::string_view>& markers, const Tokenizer& tokenizer) {
  std::vector<int32_t> ids;
  for (const auto& [id, token] : tokenizer.added_tokens()) {
    if (!token.special) continue;
    for (const std::string_view marker : markers) {
      if (marker.find(token.content) == marker.npos) continue;
      ids.push_back(id);
      break;
    }
  }
  return ids;
}

ReplyFormat DetectReplyFormat(std::string_view template_source) {
  const auto has = [&](std::string_view text) {
    return template_source.find(text) != std::string_view::npos;
  };
  ReplyFormat format;
  if (has(kMiniMaxThinking.think_close)) {
    format = kMiniMaxThinking;
  } else if (has(kGemmaThinking.think_close)) {
    format = kGemmaThinking;
  } else if (has(kThinking.think_open) || has(kThinking.think_close)) {
    format = kThinking;
  }
  if (has(kMiniMaxPrefix)) {
    format.tools = kMiniMaxM3;
  } else if (has(MarkersOf(kKimi).name_close)) {
    format.tools = kKimi;
  } else if (has(kGemmaQuote) && has(MarkersOf(kGemma4).section_open)) {
    format.tools = kGemma4;
  } else if (has("｜DSML｜")) {
    if (has("function_calls")) format.tools = kDsml;
  } else if (has(kDeepSeekSeparator)) {
    format.tools = has("```json") ? kDeepSeekV3 : kDeepSeekV31;
  } else if (has("<tool_call>")) {
    if (has("<arg_key>")) {
      format.tools = kGlm;
    } else if (has("<function=")) {
      format.tools = kQwenCoder;
    } else if (has("arguments")) {
      format.tools = kHermes;
    }
  } else if (has("<|start_header_id|>") && has("ipython") &&
             has("\"parameters\"")) {
    format.tools = kLlama3;
  }
  return format;
}

}  // namespace baton::text
