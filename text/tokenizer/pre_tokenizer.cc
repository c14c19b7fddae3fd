#include "text/tokenizer/pre_tokenizer.h"

#include <utility>

#include "text/tokenizer/byte_level.h"

namespace baton::text {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Whether two neighbouring spans, each a delimiter or not, share a word.
bool Joins(SplitBehavior behavior, bool left, bool right) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious:
      return !left && right;
    case SplitBehavior::kMergedWithNext:
      return left && !right;
    case SplitBehavior::kContiguous:
      return left == right;
    default:
      return false;
  }
}

void Split(const Pattern& pattern, SplitBehavior behavior, bool invert,
           Piece piece, PieceSink sink) {
  size_t word_begin = 0;
  size_t done = 0;
  bool after_delimiter = false;
  const auto end_word = [&] {
    const bool removed = after_delimiter && behavior == SplitBehavior::kRemoved;
    if (done > word_begin && !removed) {
      sink({piece.text.substr(word_begin, done - word_begin),
            piece.at_start && word_begin == 0});
    }
    word_begin = done;
  };
  const auto add_span = [&](size_t end, bool delimiter) {
    if (!Joins(behavior, after_delimiter, delimiter)) end_word();
    done = end;
    after_delimiter = delimiter;
  };
  pattern.ForEachMatch(piece.text, [&](size_t begin, size_t end) {
    if (begin > done) add_span(begin, invert);
    add_span(end, !invert);
  });
  if (done < piece.text.size()) add_span(piece.text.size(), invert);
  end_word();
}

}  // namespace

PreTokenizerStep SplitStep(Pattern pattern, SplitBehavior behavior,
                           bool invert) {
  return [=, pattern = std::move(pattern)](Piece piece, PieceSink sink) {
    Split(pattern, behavior, invert, piece, sink);
  };
}

PreTokenizerStep DigitsStep(bool individual_digits) {
  return SplitStep(Pattern::Regex(individual_digits ? R"(\p{N})" : R"(\p{N}+)"),
                   SplitBehavior::kIsolated, /*invert=*/false);
}

PreTokenizerStep ByteLevelStep(bool add_prefix_space, bool use_regex) {
  const Pattern words =
      use_regex ? Pattern::Regex(kGpt2Words) : Pattern::Literal("");
  return [=](Piece piece, PieceSink sink) {
    std::string prefixed;
    if (add_prefix_space && !piece.text.starts_with(' ')) {
      prefixed = " " + std::string(piece.text);
      piece.text = prefixed;
    }
    Split(
        words, SplitBehavior::kIsolated, /*invert=*/false, piece,
        [&](Piece word) { sink({ToByteAlphabet(word.text), word.at_start}); });
  };
}

PreTokenizerStep MetaspaceStep(std::string replacement, PrependScheme scheme,
                               bool split) {
  const Pattern boundary = Pattern::Literal(split ? replacement : "");
  return [=, mark = std::move(replacement)](Piece piece, PieceSink sink) {
    std::string text;
    for (const char byte : piece.text) {
      if (byte == ' ') {
        text += mark;
      } else {
        text += byte;
      }
    }
    const bool prepend = scheme == PrependScheme::kAlways ||
                         (scheme == PrependScheme::kFirst && piece.at_start);
    if (prepend && !text.starts_with(mark)) text.insert(0, mark);
    Split(boundary, SplitBehavior::kMergedWithNext, /*invert=*/false,
          {text, piece.at_start}, sink);
  };
}

void RunPreTokenizer(std::span<const PreTokenizerStep> steps, Piece piece,
                     PieceSink sink) {
  if (piece.text.empty()) return;
  if (steps.empty()) return sink(piece);
  steps.front()(piece, [&](Piece part) {
    RunPreTokenizer(steps.subspan(1), part, sink);
  });
}

}  // namespace baton::text
