// The fixed strings of each tool-call format.
#ifndef BATON_TEXT_REPLY_MARKERS_H_
#define BATON_TEXT_REPLY_MARKERS_H_

#include <string_view>

#include "text/reply_format.h"

namespace baton::text {

inline constexpr std::string_view kDeepSeekSeparator = "<｜tool▁sep｜>";
inline constexpr std::string_view kMiniMaxPrefix = "]<]minimax[>[";
inline constexpr std::string_view kKimiNamespace = "functions.";
inline constexpr std::string_view kGemmaQuote = "<|\"|>";
// A bare key of Gemma's ends at any of these.
inline constexpr std::string_view kGemmaAfterKey = ":,{}[]<\"\n";
// Outside JSON, a tool's name ends at any of these.
inline constexpr std::string_view kAfterName = " \t\r\n<>\"{`";

// Calls stand in sections. A format leaves empty what it does not have.
struct Markers {
  std::string_view section_open;
  std::string_view section_close;
  std::string_view call_open;
  std::string_view name_close;
  std::string_view call_close;
  // Where each argument has tags of its own.
  std::string_view key_open;
  std::string_view key_close;
  std::string_view value_open;
  std::string_view value_close;
};

Markers MarkersOf(ToolFormat format);

}  // namespace baton::text

#endif  // BATON_TEXT_REPLY_MARKERS_H_
