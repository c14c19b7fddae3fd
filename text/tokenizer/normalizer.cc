#include "text/tokenizer/normalizer.h"

#include <string_view>
#include <utility>

namespace baton::text {

NormalizerStep UnicodeStep(NormalForm form) {
  return [form](NormalizedText& input) {
    input.text = Normalize(input.text, form);
  };
}

NormalizerStep LowercaseStep() {
  return [](NormalizedText& input) {
    std::string result;
    for (size_t offset = 0; offset < input.text.size();) {
      AppendLower(NextChar(input.text, offset), result);
    }
    input.text = std::move(result);
  };
}

NormalizerStep PrependStep(std::string prefix) {
  return [prefix = std::move(prefix)](NormalizedText& input) {
    if (!input.text.empty()) input.text.insert(0, prefix);
  };
}

NormalizerStep ReplaceStep(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern),
          content = std::move(content)](NormalizedText& input) {
    const std::string_view text = input.text;
    std::string result;
    size_t done = 0;
    pattern.ForEachMatch(text, [&](size_t begin, size_t end) {
      // The content stands in for the last character that it replaces.
      if (begin == 0 &&
          CountChars(text.substr(0, end)) > (content.empty() ? 0 : 1)) {
        input.at_start = false;
      }
      result += text.substr(done, begin - done);
      result += content;
      done = end;
    });
    result += text.substr(done);
    input.text = std::move(result);
  };
}

NormalizerStep StripStep(bool left, bool right) {
  return [left, right](NormalizedText& input) {
    std::string_view text = input.text;
    if (left) text = TrimLeft(text, IsWhiteSpace);
    if (text.size() != input.text.size()) input.at_start = false;
    if (right) text = TrimRight(text, IsWhiteSpace);
    input.text = std::string(text);
  };
}

NormalizedText RunNormalizer(const std::vector<NormalizerStep>& steps,
                             NormalizedText input) {
  for (const NormalizerStep& step : steps) step(input);
  return input;
}

}  // namespace baton::text
