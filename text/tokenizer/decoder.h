// tokenizer.json's decoder, worked out ahead of time as the bytes of each
// token, which is what lets decoding stream.
#ifndef BATON_TEXT_TOKENIZER_DECODER_H_
#define BATON_TEXT_TOKENIZER_DECODER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::text {

// Built by adding the steps in order and then the tokens; a step that cannot be
// applied a token at a time throws. After that, any thread may call it.
class Decoder {
 public:
  void AddByteLevel();
  void AddByteFallback();
  void AddReplace(std::string from, std::string to);
  void AddMetaspace(std::string replacement, bool drop_in_first_token);
  void AddSpacesBetweenTokens();
  void AddFuse();
  void AddStrip(std::string content, int start, int stop);

  void SetToken(int32_t id, std::string_view token);

  int32_t size() const { return static_cast<int32_t>(bytes_.size()); }
  bool Has(int32_t id) const { return id >= 0 && id < size() && bytes_[id]; }

  // For an id that it has: within a text, and as a text's first token.
  std::string_view Bytes(int32_t id) const { return *bytes_[id]; }
  std::string_view FirstBytes(int32_t id) const {
    return first_differs_ ? first_bytes_[id] : Bytes(id);
  }

  // To be dropped once from the start of a text: one byte or none.
  std::string_view stripped_prefix() const { return stripped_prefix_; }

  // Whether each byte of a broken character becomes a U+FFFD of its own.
  bool replaces_each_byte() const { return replaces_each_byte_; }

 private:
  using Step = std::function<std::string(std::string token, bool first)>;
  enum class Stage { kTokens, kBytes, kFused };

  void AddStep(std::string_view name, Step step);
  std::string Run(std::string_view token, bool first) const;

  std::vector<Step> steps_;
  Stage stage_ = Stage::kTokens;
  bool first_differs_ = false;
  bool replaces_each_byte_ = false;
  std::string stripped_prefix_;
  std::vector<std::optional<std::string>> bytes_;
  std::vector<std::string> first_bytes_;
};

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_DECODER_H_
