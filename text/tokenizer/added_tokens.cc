#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/unicode.h"

namespace baton::text {
namespace {

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordChar(PreviousChar(text, begin))) ||
         (end < text.size() && IsWordChar(NextChar(text, end)));
}

}  // namespace

void AddedTokenMatcher::Add(const AddedToken& token, int32_t id) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  size_t node = 0;
  for (const uint8_t byte : token.content) {
    const auto [edge, is_new] =
        edges_.try_emplace(node * 256 + byte, entry_of_node_.size());
    if (is_new) entry_of_node_.push_back(-1);
    node = edge->second;
  }
  entry_of_node_[node] = static_cast<int>(entries_.size());
  entries_.push_back({token, id});
}

const AddedTokenMatcher::Entry* AddedTokenMatcher::LongestPrefix(
    std::string_view text, const std::vector<bool>& ignored) const {
  if (!first_bytes_[static_cast<uint8_t>(text[0])]) return nullptr;
  const Entry* longest = nullptr;
  size_t node = 0;
  for (const uint8_t byte : text) {
    const auto edge = edges_.find(node * 256 + byte);
    if (edge == edges_.end()) break;
    node = edge->second;
    if (entry_of_node_[node] < 0) continue;
    const Entry& entry = entries_[entry_of_node_[node]];
    if (entry.id >= std::ssize(ignored) || !ignored[entry.id]) longest = &entry;
  }
  return longest;
}

void AddedTokenMatcher::Split(Piece piece, PieceSink on_text,
                              absl::FunctionRef<void(int32_t id)> on_token,
                              const std::vector<bool>& ignored) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  // Remembered, so that tokens made of white space scan their run only once.
  size_t space_end = 0;
  for (size_t cursor = 0; cursor < text.size();) {
    const Entry* entry = LongestPrefix(text.substr(cursor), ignored);
    if (entry == nullptr) {
      ++cursor;
      continue;
    }
    const AddedToken& token = entry->token;
    const size_t begin = cursor;
    cursor += token.content.size();
    if (token.single_word && TouchesWord(text, begin, cursor)) continue;
    std::string_view before = text.substr(done, std::max(begin, done) - done);
    if (token.lstrip) before = TrimRight(before, IsWhiteSpace);
    if (!before.empty()) on_text({before, piece.at_start && done == 0});
    on_token(entry->id);
    if (token.rstrip && space_end < cursor) {
      space_end =
          text.size() - TrimLeft(text.substr(cursor), IsWhiteSpace).size();
    }
    done = token.rstrip ? space_end : cursor;
  }
  if (done < text.size()) {
    on_text({text.substr(done), piece.at_start && done == 0});
  }
}

}  // namespace baton::text
