// Finds stop strings in text that arrives in pieces.
#ifndef BATON_TEXT_STOP_STRINGS_H_
#define BATON_TEXT_STOP_STRINGS_H_

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton::text {

// One per generated sequence, used by one thread at a time. Given valid UTF-8
// stop strings and pieces, it returns valid UTF-8. The work is linear in the
// text for each stop string, however long that is.
class StopMatcher {
 public:
  // Empty strings never match.
  explicit StopMatcher(std::span<const std::string> stop_strings);

  // Returns the text that is now safe to show, holding back an ending that may
  // begin a stop string. If `piece` completes any, the one that starts earliest
  // is the match: the text before it is returned, and nothing ever after.
  std::string Push(std::string_view piece);

  // Ends the sequence, returning what was held back.
  std::string Finish();

  // The index of the stop string that was found, once one has been.
  std::optional<size_t> match() const { return match_; }

 private:
  // A Knuth-Morris-Pratt automaton.
  struct Pattern {
    std::string text;
    std::vector<size_t> border;  // Of each prefix, by its length less one.
    size_t matched = 0;

    void Advance(char byte);
  };

  std::vector<Pattern> patterns_;
  std::string held_;
  std::optional<size_t> match_;
};

}  // namespace baton::text

#endif  // BATON_TEXT_STOP_STRINGS_H_
