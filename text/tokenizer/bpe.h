// Byte-pair encoding of one word.
#ifndef BATON_TEXT_TOKENIZER_BPE_H_
#define BATON_TEXT_TOKENIZER_BPE_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"

namespace baton::text {

struct TokenHash : absl::Hash<std::string_view> {
  using is_transparent = void;
};

// Token ids by their text, which may be looked up as a std::string_view.
using Vocabulary =
    absl::flat_hash_map<std::string, int32_t, TokenHash, std::equal_to<>>;

// Immutable once its merges are added; then any thread may call it.
class Bpe {
 public:
  struct Options {
    std::optional<std::string> unk_token;
    bool fuse_unk = false;
    bool byte_fallback = false;
    bool ignore_merges = false;  // A word in the vocabulary is one token.
  };

  // Memory that one caller reuses from word to word.
  class Scratch {
    friend class Bpe;
    struct Symbol {
      int32_t id;  // kNoToken once merged into its left neighbour.
      int32_t previous;
      int32_t next;
    };
    std::vector<Symbol> symbols_;
    std::vector<uint64_t> queue_;  // A heap of (rank, position).
  };

  Bpe(Vocabulary vocabulary, Options options);

  // Earlier merges go first. Throws unless all three tokens exist.
  void AddMerge(std::string_view left, std::string_view right);
  // Instead, as tiktoken does: any two tokens that spell a third merge, and the
  // lowest id goes first.
  void MergeByIds();

  std::optional<int32_t> Find(std::string_view token) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }

  // Appends to `ids`, in O(n log n). `word` must be shorter than 2 GiB.
  void Encode(std::string_view word, Scratch& scratch,
              std::vector<int32_t>& ids) const;

 private:
  static constexpr int32_t kNoToken = -1;

  struct Merge {
    uint32_t rank;
    int32_t result;
  };

  int32_t CharId(char32_t c, std::string_view text) const;
  void Spell(std::string_view word, Scratch& scratch) const;
  void MergeAll(Scratch& scratch) const;

  Vocabulary vocabulary_;
  Options options_;
  std::array<int32_t, 512> low_char_ids_;  // Covers the byte-level alphabet.
  std::array<int32_t, 256> byte_ids_;      // The <0xNN> tokens.
  absl::flat_hash_map<uint64_t, Merge> merges_;
  uint32_t next_rank_ = 0;
};

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_BPE_H_
