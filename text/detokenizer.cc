#include "text/detokenizer.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/decoder.h"
#include "text/unicode.h"

namespace baton::text {

Detokenizer::Detokenizer(const Tokenizer& tokenizer,
                         std::span<const int32_t> prompt,
                         bool skip_special_tokens, std::vector<int32_t> kept)
    : tokenizer_(&tokenizer),
      skip_special_tokens_(skip_special_tokens),
      kept_(std::move(kept)) {
  for (const int32_t id : prompt) Push(id);
  inherited_ = pending_.size();
}

std::string Detokenizer::Push(int32_t id) {
  const Decoder& decoder = tokenizer_->decoder();
  if (!decoder.Has(id)) return {};
  if (skip_special_tokens_ && tokenizer_->IsSpecial(id) &&
      std::ranges::find(kept_, id) == kept_.end()) {
    return {};
  }
  std::string_view bytes = std::exchange(at_first_token_, false)
                               ? decoder.FirstBytes(id)
                               : decoder.Bytes(id);
  if (!bytes.empty() && std::exchange(at_first_byte_, false) &&
      bytes.starts_with(decoder.stripped_prefix())) {
    bytes.remove_prefix(decoder.stripped_prefix().size());
  }
  pending_ += bytes;
  return Drain(/*at_end=*/false);
}

std::string Detokenizer::Finish() { return Drain(/*at_end=*/true); }

std::string Detokenizer::Drain(bool at_end) {
  using enum Utf8Prefix::Kind;
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    Utf8Prefix prefix = ScanUtf8(rest);
    if (prefix.kind == kUnfinished && !at_end) break;
    if (prefix.kind == kCharacter) {
      text += rest.substr(0, prefix.size);
    } else {
      if (tokenizer_->decoder().replaces_each_byte()) prefix.size = 1;
      // The prompt's broken ending belongs to the prompt's text.
      if (inherited_ == 0) text += kReplacementCharacter;
    }
    inherited_ -= std::min(inherited_, prefix.size);
    rest.remove_prefix(prefix.size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

}  // namespace baton::text
