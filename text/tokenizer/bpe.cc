#include "text/tokenizer/bpe.h"

#include <algorithm>

#include "text/error.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

uint64_t Pack(uint32_t high, uint32_t low) {
  return uint64_t{high} << 32 | low;
}

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, Options options)
    : vocabulary_(std::move(vocabulary)), options_(std::move(options)) {
  for (char32_t c = 0; c < low_char_ids_.size(); ++c) {
    std::string text;
    AppendChar(c, text);
    low_char_ids_[c] = Find(text).value_or(kNoToken);
  }
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = Find(fmt::format("<0x{:02X}>", byte)).value_or(kNoToken);
  }
  merges_.reserve(vocabulary_.size());
}

void Bpe::AddMerge(std::string_view left, std::string_view right) {
  const auto id = [&](std::string_view token) {
    const std::optional<int32_t> found = Find(token);
    if (!found) Fail("a merge needs '{}', which is not in the vocab", token);
    return *found;
  };
  const uint64_t pair = Pack(id(left), id(right));
  merges_[pair] = {next_rank_++, id(std::string(left).append(right))};
}

void Bpe::MergeByIds() {
  for (const auto& [text, id] : vocabulary_) {
    const std::string_view token = text;
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (IsContinuationByte(token[cut])) continue;
      const std::optional<int32_t> left = Find(token.substr(0, cut));
      const auto right = left ? Find(token.substr(cut)) : std::nullopt;
      if (left && right) {
        merges_[Pack(*left, *right)] = {static_cast<uint32_t>(id), id};
      }
    }
  }
}

std::optional<int32_t> Bpe::Find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  if (found == vocabulary_.end()) return std::nullopt;
  return found->second;
}

int32_t Bpe::CharId(char32_t c, std::string_view text) const {
  return c < low_char_ids_.size() ? low_char_ids_[c]
                                  : Find(text).value_or(kNoToken);
}

// Makes a symbol of each character. One that the vocabulary lacks becomes its
// bytes, or else the unknown token, or else nothing.
void Bpe::Spell(std::string_view word, Scratch& scratch) const {
  auto& symbols = scratch.symbols_;
  symbols.clear();
  const auto add = [&](int32_t id) {
    const auto position = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, position - 1, position + 1});
  };
  const auto byte_id = [&](uint8_t byte) { return byte_ids_[byte]; };
  bool unknown_waits = false;
  const auto add_unknown = [&] {
    if (!std::exchange(unknown_waits, false)) return;
    const std::optional<int32_t> id = Find(*options_.unk_token);
    if (!id) Fail("unk_token '{}' is not in the vocab", *options_.unk_token);
    add(*id);
  };
  for (size_t end = 0; end < word.size();) {
    const size_t begin = end;
    const char32_t c = NextChar(word, end);
    const std::string_view text = word.substr(begin, end - begin);
    if (const int32_t id = CharId(c, text); id != kNoToken) {
      add_unknown();
      add(id);
    } else if (options_.byte_fallback &&
               std::ranges::count(text, kNoToken, byte_id) == 0) {
      for (const char byte : text) add(byte_id(byte));
    } else if (options_.unk_token) {
      if (!options_.fuse_unk) add_unknown();
      unknown_waits = true;
    }
  }
  add_unknown();
}

void Bpe::MergeAll(Scratch& scratch) const {
  auto& symbols = scratch.symbols_;
  auto& queue = scratch.queue_;
  const auto size = static_cast<int32_t>(symbols.size());
  const auto pair_at = [&](int32_t position) {
    const int32_t next = symbols[position].next;
    return Pack(symbols[position].id,
                next < size ? symbols[next].id : kNoToken);
  };
  const auto offer = [&](int32_t position) {
    if (position < 0 || symbols[position].next == size) return;
    const auto merge = merges_.find(pair_at(position));
    if (merge == merges_.end()) return;
    queue.push_back(Pack(merge->second.rank, position));
    std::push_heap(queue.begin(), queue.end(), std::greater<>());
  };
  for (int32_t position = 0; position < size; ++position) offer(position);
  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater<>());
    const uint64_t rank = queue.back() >> 32;
    const auto position = static_cast<int32_t>(queue.back());
    queue.pop_back();
    // Another merge may have overtaken it.
    const auto merge = merges_.find(pair_at(position));
    if (merge == merges_.end() || merge->second.rank != rank) continue;
    auto& left = symbols[position];
    auto& right = symbols[left.next];
    left.id = merge->second.result;
    left.next = right.next;
    right.id = kNoToken;
    if (left.next < size) symbols[left.next].previous = position;
    offer(left.previous);
    offer(position);
  }
}

void Bpe::Encode(std::string_view word, Scratch& scratch,
                 std::vector<int32_t>& ids) const {
  if (options_.ignore_merges) {
    if (const auto id = Find(word)) return ids.push_back(*id);
  }
  Spell(word, scratch);
  MergeAll(scratch);
  for (const auto& symbol : scratch.symbols_) {
    if (symbol.id != kNoToken) ids.push_back(symbol.id);
  }
}

}  // namespace baton::text
