// Tokens that are cut out of the text before the model sees it.
#ifndef BATON_TEXT_TOKENIZER_ADDED_TOKENS_H_
#define BATON_TEXT_TOKENIZER_ADDED_TOKENS_H_

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace baton::text {

struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;   // Sought after normalisation, not before.
  bool single_word = false;  // Not next to a word character.
  bool lstrip = false;       // Takes the white space on its left.
  bool rstrip = false;

  bool operator==(const AddedToken&) const = default;
};

// Immutable once filled; then any thread may call it.
class AddedTokenMatcher {
 public:
  void Add(const AddedToken& token, int32_t id);

  // Passes on, in order, the leftmost longest tokens and the text between.
  // The ids that are set in `ignored` are not sought.
  void Split(Piece piece, PieceSink on_text,
             absl::FunctionRef<void(int32_t id)> on_token,
             const std::vector<bool>& ignored = {}) const;

 private:
  struct Entry {
    AddedToken token;
    int32_t id;
  };

  const Entry* LongestPrefix(std::string_view text,
                             const std::vector<bool>& ignored) const;

  std::vector<Entry> entries_;
  std::bitset<256> first_bytes_;
  // A trie. Edges are keyed by node * 256 + byte; node 0 is the root.
  absl::flat_hash_map<size_t, size_t> edges_;
  std::vector<int> entry_of_node_ = {-1};
};

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_ADDED_TOKENS_H_
