#include "text/tokenizer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/files.h"
#include "text/detokenizer.h"
#include "text/error.h"
#include "text/settings.h"
#include "text/tokenizer/added_vocabulary.h"
#include "text/tokenizer/definition.h"
#include "text/tokenizer/tiktoken.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

// Keeps positions within 32 bits, even after normalising has stretched a text.
constexpr size_t kMaxTextBytes = size_t{128} << 20;

}  // namespace

struct Tokenizer::Pipeline : Definition {
  Pipeline(Definition definition, const Settings& settings);

  // Whether `word` became one of the `excluded` tokens by spelling it, as it
  // can if that added token is also in the vocabulary.
  bool MergedIntoToken(const std::vector<bool>& excluded, std::string_view word,
                       std::span<const int32_t> ids) const;

  AddedTokenMatcher raw_tokens;
  AddedTokenMatcher normalized_tokens;
  std::vector<std::pair<int32_t, AddedToken>> spelled_tokens;
  std::vector<bool> special;  // By id.
  std::optional<int32_t> eos_token_id;
};

Tokenizer::Pipeline::Pipeline(Definition definition, const Settings& settings)
    : Definition(std::move(definition)) {
  for (const auto& [token, id] : model.vocabulary()) {
    decoder.SetToken(id, token);
  }
  const AddedToken* eos = settings.FindNamed("eos_token");
  for (auto& [id, token] : ResolveAddedTokens(*this, settings)) {
    if (eos != nullptr && eos->content == token.content) eos_token_id = id;
    spelled_tokens.emplace_back(id, token);
    if (token.normalized) {
      token.content = RunNormalizer(normalizer, {token.content}).text;
    }
    (token.normalized ? normalized_tokens : raw_tokens).Add(token, id);
    decoder.SetToken(id, token.content);
    special.resize(id + 1);
    special[id] = token.special;
  }
  for (const auto* ids : {&prefix_ids, &suffix_ids}) {
    for (const int32_t id : *ids) {
      if (decoder.Has(id)) continue;
      Fail("tokenizer.json: post_processor adds the id {}, which no token has",
           id);
    }
  }
}

bool Tokenizer::Pipeline::MergedIntoToken(const std::vector<bool>& excluded,
                                          std::string_view word,
                                          std::span<const int32_t> ids) const {
  if (excluded.empty()) return false;
  std::set<int32_t> suspects;
  for (const int32_t id : ids) {
    if (id < std::ssize(excluded) && excluded[id]) suspects.insert(id);
  }
  return !suspects.empty() &&
         std::ranges::any_of(spelled_tokens, [&](const auto& token) {
           return suspects.contains(token.first) &&
                  Find(word, token.second.content) != word.npos;
         });
}

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(
    const std::string& model_dir) {
  return Catch([&] {
    const Settings settings = ReadSettings(model_dir);
    if (settings.unsupported) {
      Unsupported("{}/tokenizer_config.json: {}", model_dir,
                  *settings.unsupported);
    }
    const std::string path = TokenizerFile(model_dir);
    const auto read = path.ends_with(".json") ? ReadDefinition : ReadTiktoken;
    return std::unique_ptr<Tokenizer>(new Tokenizer(
        std::make_unique<Pipeline>(read(path, settings), settings)));
  });
}

Tokenizer::Tokenizer(std::unique_ptr<const Pipeline> pipeline)
    : pipeline_(std::move(pipeline)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(
    std::string_view text, bool add_special_tokens) const {
  BATON_ASSIGN_OR_RETURN(std::vector<int32_t> ids,
                         EncodeWithout({}, text, /*at_start=*/true));
  if (add_special_tokens) {
    const Pipeline& steps = *pipeline_;
    ids.insert(ids.begin(), steps.prefix_ids.begin(), steps.prefix_ids.end());
    ids.insert(ids.end(), steps.suffix_ids.begin(), steps.suffix_ids.end());
  }
  return ids;
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::EncodeWithout(
    const std::vector<bool>& excluded, std::string_view text,
    bool at_start) const {
  if (text.size() > kMaxTextBytes) {
    return InvalidArgument("the text is longer than {} bytes", kMaxTextBytes);
  }
  if (const size_t offset = FindInvalidUtf8(text); offset != text.npos) {
    return InvalidArgument("the text is not valid UTF-8 at byte {}", offset);
  }
  return Catch([&] {
    const Pipeline& steps = *pipeline_;
    std::vector<int32_t> ids;
    Bpe::Scratch scratch;
    const auto on_token = [&](int32_t id) { ids.push_back(id); };
    const auto on_word = [&](Piece word) {
      const size_t before = ids.size();
      steps.model.Encode(word.text, scratch, ids);
      if (!steps.MergedIntoToken(excluded, word.text,
                                 std::span(ids).subspan(before))) {
        return;
      }
      ids.resize(before);
      for (size_t end = 0; end < word.text.size();) {
        const size_t begin = end;
        NextChar(word.text, end);
        steps.model.Encode(word.text.substr(begin, end - begin), scratch, ids);
      }
    };
    const auto on_normalized_text = [&](Piece piece) {
      RunPreTokenizer(steps.pre_tokenizer, piece, on_word);
    };
    const auto on_raw_text = [&](Piece piece) {
      const NormalizedText normalized = RunNormalizer(
          steps.normalizer, {std::string(piece.text), piece.at_start});
      steps.normalized_tokens.Split({normalized.text, normalized.at_start},
                                    on_normalized_text, on_token, excluded);
    };
    steps.raw_tokens.Split({text, at_start}, on_raw_text, on_token, excluded);
    return ids;
  });
}

std::string Tokenizer::Decode(std::span<const int32_t> ids,
                              bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, {}, skip_special_tokens);
  std::string text;
  for (const int32_t id : ids) text += detokenizer.Push(id);
  text += detokenizer.Finish();
  return text;
}

std::string_view Tokenizer::TokenBytes(int32_t id) const {
  return decoder().Has(id) ? decoder().Bytes(id) : std::string_view();
}

bool Tokenizer::IsSpecial(int32_t id) const {
  return id >= 0 && id < std::ssize(pipeline_->special) &&
         pipeline_->special[id];
}

const std::vector<std::pair<int32_t, AddedToken>>& Tokenizer::added_tokens()
    const {
  return pipeline_->spelled_tokens;
}

int32_t Tokenizer::vocab_size() const { return decoder().size(); }

std::optional<int32_t> Tokenizer::eos_token_id() const {
  return pipeline_->eos_token_id;
}

const Decoder& Tokenizer::decoder() const { return pipeline_->decoder; }

}  // namespace baton::text
