// tokenizer.json, read into the steps that it describes.
#ifndef BATON_TEXT_TOKENIZER_DEFINITION_H_
#define BATON_TEXT_TOKENIZER_DEFINITION_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "text/settings.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace baton::text {

struct Definition {
  Bpe model;
  // The class whose steps these are.
  TokenizerClass tokenizer_class = TokenizerClass::kAsWritten;
  std::map<int64_t, AddedToken> added_tokens;  // By the id that the file gives.
  // Otherwise they are numbered anew, as transformers does.
  bool keeps_added_ids = false;
  std::vector<NormalizerStep> normalizer;
  std::vector<PreTokenizerStep> pre_tokenizer;
  // What the post-processor puts before and after a text.
  std::vector<int32_t> prefix_ids;
  std::vector<int32_t> suffix_ids;
  Decoder decoder;  // With its steps, but no tokens yet.
};

// Throws, naming the file and what in it is broken or not supported.
Definition ReadDefinition(const std::string& path, const Settings& settings);

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_DEFINITION_H_
