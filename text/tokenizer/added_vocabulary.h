// Which added tokens a model ends up with, and under which ids. Up to four
// files list them, and they need not agree.
#ifndef BATON_TEXT_TOKENIZER_ADDED_VOCABULARY_H_
#define BATON_TEXT_TOKENIZER_ADDED_VOCABULARY_H_

#include <cstdint>
#include <map>

#include "text/settings.h"
#include "text/tokenizer/definition.h"

namespace baton::text {

// By id. As in transformers, a token keeps the id that the model's vocabulary
// gives it, and otherwise takes the next one; the files' ids only set an order.
std::map<int32_t, AddedToken> ResolveAddedTokens(const Definition& definition,
                                                 const Settings& settings);

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_ADDED_VOCABULARY_H_
