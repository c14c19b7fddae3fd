// Kimi's tokenizer, which is published as tiktoken.model.
#ifndef BATON_TEXT_TOKENIZER_TIKTOKEN_H_
#define BATON_TEXT_TOKENIZER_TIKTOKEN_H_

#include <string>

#include "text/settings.h"
#include "text/tokenizer/definition.h"

namespace baton::text {

// The file holds only the ordinary tokens: the added ones come from `settings`,
// and the steps are Kimi's. Throws, naming the file and what is wrong.
Definition ReadTiktoken(const std::string& path, const Settings& settings);

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_TIKTOKEN_H_
