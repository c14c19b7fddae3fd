#include "text/tokenizer/definition.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "text/json_fields.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

// Steps call one another, so their number bounds the depth of the stack.
constexpr size_t kMaxSteps = 64;
// How many times longer the steps of one stage may make a text.
constexpr size_t kMaxGrowth = 64;

constexpr char kSpaceMark[] = "▁";
constexpr char kQwen2Words[] =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr char kQwen35Words[] =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

template <typename T>
T Choose(const char* what, const std::string& name,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  for (const auto& [key, value] : choices) {
    if (key == name) return value;
  }
  Unsupported("{} {}", what, name);
}

// The steps of a stage, which is null, one step, or a Sequence of `list_key`.
std::vector<const Json*> Steps(const Json& stage, const char* list_key) {
  if (stage.is_null()) return {};
  if (StringField(stage, "type") != "Sequence") return {&stage};
  std::vector<const Json*> steps;
  for (const Json& entry : ArrayField(stage, list_key)) {
    for (const Json* step : Steps(entry, list_key)) steps.push_back(step);
  }
  if (steps.size() > kMaxSteps) Fail("more than {} {}", kMaxSteps, list_key);
  return steps;
}

Pattern ParsePattern(const Json& step) {
  const Json& pattern = Field(step, "pattern");
  return pattern.contains("Regex")
             ? Pattern::Regex(StringField(pattern, "Regex"))
             : Pattern::Literal(StringField(pattern, "String"));
}

PrependScheme ParsePrependScheme(const Json& step) {
  using enum PrependScheme;
  if (!BoolField(step, "add_prefix_space", true)) return kNever;
  return Choose<PrependScheme>(
      "prepend_scheme", StringField(step, "prepend_scheme", "always"),
      {{"always", kAlways}, {"first", kFirst}, {"never", kNever}});
}

NormalizerStep ParseNormalizer(const Json& step) {
  using enum NormalForm;
  const std::string& type = StringField(step, "type");
  if (type == "Lowercase") return LowercaseStep();
  if (type == "Prepend") return PrependStep(StringField(step, "prepend"));
  if (type == "Replace") {
    return ReplaceStep(ParsePattern(step), StringField(step, "content"));
  }
  if (type == "Strip") {
    return StripStep(BoolField(step, "strip_left", true),
                     BoolField(step, "strip_right", true));
  }
  return UnicodeStep(Choose<NormalForm>(
      "normalizer", type,
      {{"NFC", kNfc}, {"NFD", kNfd}, {"NFKC", kNfkc}, {"NFKD", kNfkd}}));
}

PreTokenizerStep ParsePreTokenizer(const Json& step) {
  using enum SplitBehavior;
  const std::string& type = StringField(step, "type");
  if (type == "ByteLevel") {
    return ByteLevelStep(BoolField(step, "add_prefix_space", true),
                         BoolField(step, "use_regex", true));
  }
  if (type == "Digits") {
    return DigitsStep(BoolField(step, "individual_digits", false));
  }
  if (type == "Metaspace") {
    return MetaspaceStep(StringField(step, "replacement"),
                         ParsePrependScheme(step),
                         BoolField(step, "split", true));
  }
  if (type != "Split") Unsupported("pre_tokenizer {}", type);
  const auto behavior =
      Choose<SplitBehavior>("Split behavior", StringField(step, "behavior"),
                            {{"Removed", kRemoved},
                             {"Isolated", kIsolated},
                             {"MergedWithPrevious", kMergedWithPrevious},
                             {"MergedWithNext", kMergedWithNext},
                             {"Contiguous", kContiguous}});
  return SplitStep(ParsePattern(step), behavior,
                   BoolField(step, "invert", false));
}

void ParseDecoder(const Json& step, Decoder& decoder) {
  const std::string& type = StringField(step, "type");
  if (type == "ByteLevel") {
    decoder.AddByteLevel();
  } else if (type == "ByteFallback") {
    decoder.AddByteFallback();
  } else if (type == "Fuse") {
    decoder.AddFuse();
  } else if (type == "Metaspace") {
    decoder.AddMetaspace(StringField(step, "replacement"),
                         ParsePrependScheme(step) != PrependScheme::kNever);
  } else if (type == "Replace") {
    const Json& pattern = Field(step, "pattern");
    if (pattern.contains("Regex")) Unsupported("decoder Replace with a Regex");
    decoder.AddReplace(StringField(pattern, "String"),
                       StringField(step, "content"));
  } else if (type == "Strip") {
    decoder.AddStrip(StringField(step, "content"),
                     AsSmallInt(Field(step, "start"), "start"),
                     AsSmallInt(Field(step, "stop"), "stop"));
  } else {
    Unsupported("decoder {}", type);
  }
}

void ParsePostProcessor(const Json& step, Definition& definition) {
  const std::string& type = StringField(step, "type");
  if (type == "ByteLevel") return;  // It changes only offsets.
  if (type != "TemplateProcessing") Unsupported("post_processor {}", type);
  if (!definition.prefix_ids.empty() || !definition.suffix_ids.empty()) {
    Unsupported("a second TemplateProcessing");
  }
  int sequences = 0;
  for (const Json& item : ArrayField(step, "single")) {
    if (item.contains("Sequence")) {
      ++sequences;
      continue;
    }
    const std::string& name = StringField(Field(item, "SpecialToken"), "id");
    const Json& token = Field(Field(step, "special_tokens"), name.c_str());
    if (token.is_null()) Fail("post_processor does not define '{}'", name);
    for (const Json& id : ArrayField(token, "ids")) {
      (sequences == 0 ? definition.prefix_ids : definition.suffix_ids)
          .push_back(AsSmallInt(id, "a token's id"));
    }
  }
  if (sequences != 1) {
    Unsupported("a post_processor that uses the text {} times", sequences);
  }
}

// A bound on the characters that `step` makes of one. Unicode's own forms are
// left out, since they do not compound.
size_t Growth(const Json& step) {
  const auto length = [&](const char* key) {
    return CountChars(StringField(step, key, ""));
  };
  const std::string& type = StringField(step, "type");
  if (type == "ByteLevel") return 4;
  if (type == "Prepend") return 1 + length("prepend");
  if (type == "Metaspace") return 1 + length("replacement");
  if (type != "Replace") return 1;
  // A regular expression can match between any two characters.
  const bool inserts = Field(step, "pattern").contains("Regex");
  return std::max<size_t>(1, length("content") + (inserts ? 1 : 0));
}

// A few dozen steps that each double a text would exhaust the memory.
void CheckGrowth(const std::vector<const Json*>& steps, const char* what) {
  size_t growth = 1;
  for (const Json* step : steps) {
    growth *= Growth(*step);
    if (growth > kMaxGrowth) {
      Fail("{} could make a text over {} times as long", what, kMaxGrowth);
    }
  }
}

void ReadSteps(const Json& file, Definition& definition) {
  CheckGrowth(Steps(Field(file, "normalizer"), "normalizers"), "normalizer");
  CheckGrowth(Steps(Field(file, "pre_tokenizer"), "pretokenizers"),
              "pre_tokenizer");
  CheckGrowth(Steps(Field(file, "decoder"), "decoders"), "decoder");
  for (const Json* step : Steps(Field(file, "normalizer"), "normalizers")) {
    definition.normalizer.push_back(ParseNormalizer(*step));
  }
  for (const Json* step :
       Steps(Field(file, "pre_tokenizer"), "pretokenizers")) {
    definition.pre_tokenizer.push_back(ParsePreTokenizer(*step));
  }
  const Json& decoder = Field(file, "decoder");
  if (decoder.is_null()) definition.decoder.AddSpacesBetweenTokens();
  for (const Json* step : Steps(decoder, "decoders")) {
    ParseDecoder(*step, definition.decoder);
  }
}

bool IsSentencePiece(TokenizerClass tokenizer_class) {
  return tokenizer_class == TokenizerClass::kLlama ||
         tokenizer_class == TokenizerClass::kGemma;
}

// The steps that transformers' classes put in place of the file's.
void SupplySteps(const Settings& settings, Definition& definition) {
  using enum TokenizerClass;
  const TokenizerClass kind = definition.tokenizer_class;
  const bool prefix = settings.add_prefix_space.value_or(kind == kLlama);
  Decoder& decoder = definition.decoder;
  if (IsSentencePiece(kind)) {
    decoder.AddReplace(kSpaceMark, " ");
    decoder.AddByteFallback();
    decoder.AddFuse();
  } else {
    decoder.AddByteLevel();
  }
  if (kind == kGemma) {
    definition.normalizer = {ReplaceStep(Pattern::Literal(" "), kSpaceMark)};
  } else if (kind == kLlama) {
    const PrependScheme scheme = !prefix           ? PrependScheme::kNever
                                 : settings.legacy ? PrependScheme::kAlways
                                                   : PrependScheme::kFirst;
    definition.pre_tokenizer = {
        MetaspaceStep(kSpaceMark, scheme, /*split=*/false)};
    if (prefix) decoder.AddStrip(" ", 1, 0);
  } else if (kind == kGpt2) {
    definition.pre_tokenizer = {ByteLevelStep(prefix, /*use_regex=*/true)};
  } else {
    definition.normalizer = {UnicodeStep(NormalForm::kNfc)};
    definition.pre_tokenizer = {
        SplitStep(Pattern::Regex(kind == kQwen2 ? kQwen2Words : kQwen35Words),
                  SplitBehavior::kIsolated, /*invert=*/false),
        ByteLevelStep(prefix, /*use_regex=*/false)};
  }
}

Bpe::Options ParseModelOptions(const Json& model) {
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!StringField(model, key, "").empty()) Unsupported("{}", key);
  }
  const Json& dropout = Field(model, "dropout");
  if (!dropout.is_null() && dropout != 0) Unsupported("dropout");
  Bpe::Options options{
      .fuse_unk = BoolField(model, "fuse_unk", false),
      .byte_fallback = BoolField(model, "byte_fallback", false),
      .ignore_merges = BoolField(model, "ignore_merges", false)};
  if (!Field(model, "unk_token").is_null()) {
    options.unk_token = StringField(model, "unk_token");
  }
  return options;
}

Bpe::Options SupplyModelOptions(TokenizerClass kind, const Settings& settings) {
  Bpe::Options options{.fuse_unk = true,
                       .byte_fallback = IsSentencePiece(kind)};
  const AddedToken* unk = settings.FindNamed("unk_token");
  if (kind == TokenizerClass::kGemma && unk != nullptr) {
    options.unk_token = unk->content;
  }
  return options;
}

Bpe ParseModel(const Json& model, Bpe::Options options) {
  // Old files leave out the type.
  const std::string type = StringField(model, "type", "BPE");
  if (type != "BPE") Unsupported("model type {}", type);
  if (!model.contains("merges")) Unsupported("a model without merges");
  const Json& vocab = ObjectField(model, "vocab");
  if (vocab.empty()) Fail("the model has no vocab");
  Vocabulary vocabulary;
  vocabulary.reserve(vocab.size());
  for (const auto& [token, id] : vocab.get_ref<const Json::object_t&>()) {
    vocabulary.emplace(token, AsSmallInt(id, "a token's id"));
  }
  Bpe bpe(std::move(vocabulary), std::move(options));
  for (const Json& merge : ArrayField(model, "merges")) {
    if (merge.is_array() && merge.size() == 2) {
      bpe.AddMerge(AsString(merge[0], "a merge's token"),
                   AsString(merge[1], "a merge's token"));
      continue;
    }
    const std::string_view both = AsString(merge, "a merge that is no pair");
    const size_t space = both.find(' ');
    if (space == both.npos) Fail("the merge '{}' is not two tokens", both);
    bpe.AddMerge(both.substr(0, space), both.substr(space + 1));
  }
  return bpe;
}

// Some byte-level models (DeepSeek's Llama distillations) name LlamaTokenizer,
// whose steps would drop their spaces. transformers exempts them by model id,
// which a folder does not have.
TokenizerClass EffectiveClass(const Json& file, TokenizerClass named) {
  if (named != TokenizerClass::kLlama) return named;
  for (const Json* step : Steps(Field(file, "decoder"), "decoders")) {
    if (StringField(*step, "type") == "ByteLevel") {
      return TokenizerClass::kAsWritten;
    }
  }
  return named;
}

Definition Parse(const Json& file, const Settings& settings) {
  const TokenizerClass kind = EffectiveClass(file, settings.tokenizer_class);
  const bool as_written = kind == TokenizerClass::kAsWritten;
  const Json& model = ObjectField(file, "model");
  Definition definition{
      .model =
          ParseModel(model, as_written ? ParseModelOptions(model)
                                       : SupplyModelOptions(kind, settings)),
      .tokenizer_class = kind};
  if (as_written) {
    ReadSteps(file, definition);
  } else {
    SupplySteps(settings, definition);
  }
  for (const Json* step : Steps(Field(file, "post_processor"), "processors")) {
    ParsePostProcessor(*step, definition);
  }
  for (const Json& token : ArrayField(file, "added_tokens")) {
    definition.added_tokens[AsSmallInt(Field(token, "id"), "a token's id")] =
        ParseAddedToken(token);
  }
  return definition;
}

}  // namespace

Definition ReadDefinition(const std::string& path, const Settings& settings) {
  return WithJsonFile(path,
                      [&](const Json& file) { return Parse(file, settings); });
}

}  // namespace baton::text
