// Whatever its files say, a tokenizer is refused or works within bounds.
#include "text/tokenizer.h"

#include "absl/strings/escaping.h"
#include "common/status.h"
#include "tests/fuzz/fuzz.h"

namespace baton::fuzz {
namespace {

constexpr char kByteLevel[] = R"({
  "added_tokens": [{"id": 6, "content": "</s>", "special": true, "lstrip": true},
    {"id": 7, "content": " a", "normalized": true, "single_word": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"},
    {"type": "Lowercase"}, {"type": "Strip", "strip_left": false},
    {"type": "Replace", "pattern": {"Regex": "\\n+"}, "content": "\n"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"},
    {"type": "Split", "behavior": "Isolated", "invert": false, "pattern":
      {"Regex": "(?i:'s)| ?\\p{L}+|\\s*[\\r\\n\\u00e9]+|\\s+(?!\\S)|(?:a+)+$"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "post_processor": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "dropout": null, "ignore_merges": true,
    "vocab": {"a": 0, "Ġ": 1, "aa": 2, "ĠĠ": 3, "Ġa": 4, "Ã": 5},
    "merges": ["a a", "Ġ Ġ", "Ġ a"]}})";

constexpr char kSentencePiece[] = R"({
  "added_tokens": [{"id": 6, "content": "</s>", "special": true, "rstrip": true}],
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁ "}]},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁",
    "prepend_scheme": "first", "split": true},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}],
    "special_tokens": {"</s>": {"ids": [6]}}},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "unk_token": "?",
    "vocab": {"▁": 0, "a": 1, "▁a": 2, "<0xC3>": 3, "<0xA9>": 4, "?": 5},
    "merges": [["▁", "a"]]}})";

constexpr char kSettings[] = R"({"tokenizer_class": "PreTrainedTokenizerFast",
  "eos_token": "</s>", "bos_token": {"content": "<s>", "normalized": true},
  "additional_special_tokens": ["<x>"], "add_prefix_space": true, "legacy": false,
  "added_tokens_decoder": {"6": {"content": "</s>", "special": true}},
  "chat_template": [{"name": "default", "template": "x"}],
  "others": ["LlamaTokenizer", "Qwen2Tokenizer", "GemmaTokenizer"]})";

constexpr std::string_view kText =
    " aaa  e\u0301é\n\n猫</s> a 12 İﷺ'S "
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!";

}  // namespace

Fuzzer TiktokenFuzzer() {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string token(1, static_cast<char>(byte));
    bytes += fmt::format("{} {}\n", absl::Base64Escape(token), byte);
  }
  return [bytes](Round& round) {
    const std::string donors[] = {
        "YWE= 256\nYWFh 257\nICA= 258\n54w= 259\n",
        R"({"tokenizer_class": "TikTokenTokenizer", "eos_token": "</s>",
  "added_tokens_decoder": {"261": {"content": "</s>", "special": true}}})"};
    const bool in_ranks = round.OneIn(2);
    round.Write(
        "tiktoken.model",
        bytes + (in_ranks ? round.Mutate(donors[0], donors) : donors[0]));
    round.Write("tokenizer_config.json",
                in_ranks ? donors[1] : round.MutateJson(donors[1], donors));
    const auto loaded = text::Tokenizer::Load(round.folder());
    if (!Succeeded(loaded.status())) return false;
    const auto ids = (*loaded)->Encode(kText, /*add_special_tokens=*/true);
    BATON_CHECK((*loaded)->Decode(ids.value(), /*skip_special_tokens=*/false) ==
                kText);
    return true;
  };
}

Fuzzer TokenizerFuzzer() {
  return [](Round& round) {
    const std::string donors[] = {kByteLevel, kSentencePiece, kSettings};
    std::string file = donors[round.Below(2)];
    std::string settings = kSettings;
    std::string& victim = round.OneIn(4) ? settings : file;
    victim = round.OneIn(4) ? round.Mutate(victim, donors)
                            : round.MutateJson(victim, donors);
    round.Write("tokenizer.json", file);
    round.Write("tokenizer_config.json", settings);

    const auto loaded = text::Tokenizer::Load(round.folder());
    if (!Succeeded(loaded.status())) return false;
    const text::Tokenizer& tokenizer = **loaded;
    auto ids = tokenizer.Encode(kText, /*add_special_tokens=*/true);
    if (!Succeeded(ids.status())) return false;
    BATON_CHECK(ids->size() < 10'000 * kText.size());
    for (const int32_t id : *ids) {
      BATON_CHECK(id >= 0 && id < tokenizer.vocab_size());
    }
    for (int i = 0; i < 20; ++i) {
      ids->push_back(static_cast<int32_t>(round.Below(12)) - 1);
    }
    const std::string decoded = tokenizer.Decode(*ids, round.OneIn(2));
    BATON_CHECK(ValidUtf8(decoded) == decoded);
    return true;
  };
}

}  // namespace baton::fuzz
