#include "text/tokenizer/decoder.h"

#include <charconv>
#include <utility>

#include "absl/strings/str_replace.h"
#include "text/error.h"
#include "text/tokenizer/byte_level.h"

namespace baton::text {

void Decoder::AddStep(std::string_view name, Step step) {
  if (stage_ != Stage::kTokens) {
    Unsupported("decoder {} after ByteLevel, ByteFallback or Fuse", name);
  }
  steps_.push_back(std::move(step));
}

void Decoder::AddByteLevel() {
  AddStep("ByteLevel", [](std::string token, bool /*first*/) {
    return FromByteAlphabet(token).value_or(token);
  });
  stage_ = Stage::kFused;
}

void Decoder::AddByteFallback() {
  AddStep("ByteFallback", [](std::string token, bool /*first*/) {
    uint8_t byte = 0;
    if (token.size() == 6 && token.starts_with("<0x") && token[5] == '>' &&
        std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
      token.assign(1, static_cast<char>(byte));
    }
    return token;
  });
  stage_ = Stage::kBytes;
  replaces_each_byte_ = true;
}

void Decoder::AddReplace(std::string from, std::string to) {
  AddStep("Replace", [from = std::move(from), to = std::move(to)](
                         const std::string& token, bool /*first*/) {
    return absl::StrReplaceAll(token, {{from, to}});
  });
}

void Decoder::AddMetaspace(std::string replacement, bool drop_in_first_token) {
  first_differs_ |= drop_in_first_token;
  AddStep("Metaspace", [mark = std::move(replacement), drop_in_first_token](
                           const std::string& token, bool first) {
    return absl::StrReplaceAll(
        token, {{mark, first && drop_in_first_token ? "" : " "}});
  });
}

void Decoder::AddSpacesBetweenTokens() {
  first_differs_ = true;
  AddStep("null", [](const std::string& token, bool first) {
    return first ? token : " " + token;
  });
}

void Decoder::AddFuse() { stage_ = Stage::kFused; }

void Decoder::AddStrip(std::string content, int start, int stop) {
  if (start == 0 && stop == 0) return;
  if (stage_ != Stage::kFused || !stripped_prefix_.empty() ||
      content.size() != 1 || start != 1 || stop != 0) {
    Unsupported("decoder Strip, other than of one leading byte after Fuse,");
  }
  stripped_prefix_ = std::move(content);
}

std::string Decoder::Run(std::string_view token, bool first) const {
  std::string bytes(token);
  for (const Step& step : steps_) bytes = step(std::move(bytes), first);
  return bytes;
}

void Decoder::SetToken(int32_t id, std::string_view token) {
  if (id >= size()) bytes_.resize(id + 1);
  bytes_[id] = Run(token, /*first=*/false);
  if (first_differs_) {
    first_bytes_.resize(bytes_.size());
    first_bytes_[id] = Run(token, /*first=*/true);
  }
}

}  // namespace baton::text
