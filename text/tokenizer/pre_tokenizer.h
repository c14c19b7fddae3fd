// The steps that cut normalised text into the words that BPE merges within.
#ifndef BATON_TEXT_TOKENIZER_PRE_TOKENIZER_H_
#define BATON_TEXT_TOKENIZER_PRE_TOKENIZER_H_

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "text/tokenizer/pattern.h"

namespace baton::text {

// Valid only during the call that it is passed to.
struct Piece {
  std::string_view text;
  bool at_start = false;  // Of the whole input.
};

using PieceSink = absl::FunctionRef<void(Piece)>;
using PreTokenizerStep = std::function<void(Piece, PieceSink)>;

// What becomes of the matches.
enum class SplitBehavior {
  kRemoved,
  kIsolated,
  kMergedWithPrevious,
  kMergedWithNext,
  kContiguous,
};
enum class PrependScheme { kAlways, kFirst, kNever };

PreTokenizerStep SplitStep(Pattern pattern, SplitBehavior behavior,
                           bool invert);
PreTokenizerStep DigitsStep(bool individual_digits);
PreTokenizerStep ByteLevelStep(bool add_prefix_space, bool use_regex);
PreTokenizerStep MetaspaceStep(std::string replacement, PrependScheme scheme,
                               bool split);

// Gives `sink` the words of `piece`, none of them empty.
void RunPreTokenizer(std::span<const PreTokenizerStep> steps, Piece piece,
                     PieceSink sink);

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_PRE_TOKENIZER_H_
