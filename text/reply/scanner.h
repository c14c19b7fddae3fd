// Reads text of which more may be on its way.
#ifndef BATON_TEXT_REPLY_SCANNER_H_
#define BATON_TEXT_REPLY_SCANNER_H_

#include <algorithm>
#include <string_view>

namespace baton::text {

inline constexpr std::string_view kBlanks = " \t\r\n";

inline std::string_view WithoutLeadingBlanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

inline std::string_view WithoutTrailingBlanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// kWait: the text so far is too short to tell.
enum class Match { kYes, kNo, kWait };

class Scanner {
 public:
  Scanner(std::string_view text, bool at_end) : rest_(text), at_end_(at_end) {}

  std::string_view rest() const { return rest_; }
  bool at_end() const { return at_end_; }

  Match Peek(std::string_view marker) const {
    if (rest_.starts_with(marker)) return Match::kYes;
    return !at_end_ && marker.starts_with(rest_) ? Match::kWait : Match::kNo;
  }

  Match Take(std::string_view marker) {
    const Match match = Peek(marker);
    if (match == Match::kYes) TakeBytes(marker.size());
    return match;
  }

  std::string_view TakeBytes(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view TakeAnyOf(std::string_view bytes) {
    return TakeBytes(rest_.find_first_not_of(bytes));
  }

  std::string_view TakeNoneOf(std::string_view bytes) {
    return TakeBytes(rest_.find_first_of(bytes));
  }

  // Stops at `marker`, or at an ending that may become it.
  std::string_view TakeUntil(std::string_view marker) {
    size_t at = rest_.find(marker[0]);
    while (at != rest_.npos &&
           Scanner(rest_.substr(at), at_end_).Peek(marker) == Match::kNo) {
      at = rest_.find(marker[0], at + 1);
    }
    return TakeBytes(at);
  }

 private:
  std::string_view rest_;
  bool at_end_;
};

}  // namespace baton::text

#endif  // BATON_TEXT_REPLY_SCANNER_H_
