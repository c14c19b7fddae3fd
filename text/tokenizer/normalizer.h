// The steps that rewrite text before it is split.
#ifndef BATON_TEXT_TOKENIZER_NORMALIZER_H_
#define BATON_TEXT_TOKENIZER_NORMALIZER_H_

#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/unicode.h"

namespace baton::text {

struct NormalizedText {
  std::string text;
  // Whether it still begins with the input's first character.
  bool at_start = false;
};

using NormalizerStep = std::function<void(NormalizedText&)>;

NormalizerStep UnicodeStep(NormalForm form);
NormalizerStep LowercaseStep();
NormalizerStep PrependStep(std::string prefix);
NormalizerStep ReplaceStep(Pattern pattern, std::string content);
NormalizerStep StripStep(bool left, bool right);

NormalizedText RunNormalizer(const std::vector<NormalizerStep>& steps,
                             NormalizedText input);

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_NORMALIZER_H_
