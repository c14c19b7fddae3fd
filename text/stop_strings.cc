#include "text/stop_strings.h"

#include <algorithm>
#include <utility>

namespace baton::text {

void StopMatcher::Pattern::Advance(char byte) {
  while (matched > 0 && (matched == text.size() || text[matched] != byte)) {
    matched = border[matched - 1];
  }
  if (text[matched] == byte) ++matched;
}

StopMatcher::StopMatcher(std::span<const std::string> stop_strings) {
  for (const std::string& text : stop_strings) {
    Pattern& pattern = patterns_.emplace_back(Pattern{.text = text});
    pattern.border.resize(text.size());
    for (size_t i = 1; i < text.size(); ++i) {
      pattern.Advance(text[i]);
      pattern.border[i] = pattern.matched;
    }
    pattern.matched = 0;
  }
}

std::string StopMatcher::Push(std::string_view piece) {
  if (match_) return {};
  const size_t piece_start = held_.size();
  held_ += piece;
  size_t match_start = held_.size();
  size_t hold = 0;
  for (size_t index = 0; index < patterns_.size(); ++index) {
    Pattern& pattern = patterns_[index];
    if (pattern.text.empty()) continue;
    size_t end = piece_start;
    while (end < held_.size() && pattern.matched < pattern.text.size()) {
      pattern.Advance(held_[end++]);
    }
    hold = std::max(hold, pattern.matched);
    if (pattern.matched == pattern.text.size() &&
        end - pattern.matched < match_start) {
      match_start = end - pattern.matched;
      match_ = index;
    }
  }
  // Either cut is where a stop string may begin, and so between characters.
  const size_t cut = match_ ? match_start : held_.size() - hold;
  std::string shown = held_.substr(0, cut);
  held_.erase(0, match_ ? held_.size() : cut);
  return shown;
}

std::string StopMatcher::Finish() {
  for (Pattern& pattern : patterns_) pattern.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace baton::text
