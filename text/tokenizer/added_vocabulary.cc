#include "text/tokenizer/added_vocabulary.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace baton::text {
namespace {

class AddedVocabulary {
 public:
  explicit AddedVocabulary(const Bpe& model)
      : model_(model), next_id_(std::ssize(model.vocabulary())) {}

  const AddedToken* Find(const std::string& content) const {
    const auto found = ids_.find(content);
    return found == ids_.end() ? nullptr : &tokens_.at(found->second);
  }

  // Adding a token again replaces its flags, but a special one stays special.
  void Add(AddedToken token) {
    if (token.content.empty()) return;
    const int32_t id =
        ids_.try_emplace(token.content,
                         model_.Find(token.content).value_or(next_id_))
            .first->second;
    next_id_ = std::max(next_id_, id + 1);
    token.special |= tokens_[id].special;
    tokens_[id] = std::move(token);
  }

  std::map<int32_t, AddedToken> Take() { return std::move(tokens_); }

 private:
  const Bpe& model_;
  int32_t next_id_;
  Vocabulary ids_;
  std::map<int32_t, AddedToken> tokens_;
};

}  // namespace

std::map<int32_t, AddedToken> ResolveAddedTokens(const Definition& definition,
                                                 const Settings& settings) {
  if (definition.keeps_added_ids) {
    return {definition.added_tokens.begin(), definition.added_tokens.end()};
  }
  using enum TokenizerClass;
  const TokenizerClass kind = definition.tokenizer_class;
  AddedVocabulary added(definition.model);
  if (kind == kAsWritten) {
    for (const auto& [id, token] : definition.added_tokens) added.Add(token);
  }

  std::map<int64_t, AddedToken> listed = settings.added_tokens;
  if (!settings.has_added_tokens_decoder) {
    for (const auto& [id, token] : definition.added_tokens) listed[id] = token;
  }
  for (auto& [id, token] : listed) {
    const AddedToken* present = added.Find(token.content);
    if (present != nullptr && *present == token) continue;
    for (const auto& [name, named] : settings.named_tokens) {
      token.special |= named.content == token.content;
    }
    added.Add(token);
  }

  std::vector<AddedToken> special;
  for (const auto& [name, token] : settings.named_tokens) {
    special.push_back(token);
  }
  for (const AddedToken& token : settings.extra_tokens) {
    special.push_back(token);
  }
  for (const AddedToken& token : special) {
    if (kind == kQwen2) {  // This class alone resets their flags.
      added.Add({.content = token.content, .special = true});
    } else if (added.Find(token.content) == nullptr) {
      added.Add(token);
    }
  }
  return added.Take();
}

}  // namespace baton::text
