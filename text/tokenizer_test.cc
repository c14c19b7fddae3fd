// tests/text compares the tokenizer with transformers. These tests cover what
// that cannot: streaming, broken input and refusals.
#include "text/tokenizer.h"

#include "absl/strings/str_replace.h"
#include "text/detokenizer.h"
#include "text/test_support.h"
#include "text/tokenizer/byte_level.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

using enum absl::StatusCode;
using Ids = std::vector<int32_t>;

// In both tokenizers, ids below 256 are bytes.
constexpr int32_t kEnd = 259;
constexpr int32_t kSpaceA = 258;

constexpr char kByteLevel[] = R"({
  "added_tokens": [{"id": 259, "content": "</s>", "special": true}],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated",
     "pattern": {"Regex": " ?\\p{L}+|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "post_processor": {"type": "ByteLevel"},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "dropout": null, "end_of_word_suffix": "",
    "vocab": {BYTES "aa": 256, "ĠĠ": 257, "Ġa": 258},
    "merges": ["a a", "Ġ Ġ", "Ġ a"]}})";

constexpr char kSentencePiece[] = R"({
  "added_tokens": [{"id": 259, "content": "</s>", "special": true}],
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}],
    "special_tokens": {"</s>": {"ids": [259]}}},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true,
    "vocab": {BYTES "▁": 256, "a": 257, "▁a": 258},
    "merges": [["▁", "a"]]}})";

Ids BytesOf(std::string_view text) {
  Ids ids;
  for (const uint8_t byte : text) ids.push_back(byte);
  return ids;
}

class TokenizerTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const std::string& file) {
    const bool fallback = file.find("byte_fallback") != file.npos;
    std::string bytes;
    for (int byte = 0; byte < 256; ++byte) {
      const std::string token =
          fallback ? fmt::format("<0x{:02X}>", byte)
                   : ToByteAlphabet(std::string(1, static_cast<char>(byte)));
      const char* escape = token == "\"" || token == "\\" ? "\\" : "";
      bytes += fmt::format("\"{}{}\": {}, ", escape, token, byte);
    }
    folder_.Write("tokenizer.json",
                  absl::StrReplaceAll(file, {{"BYTES", bytes}}));
    return Tokenizer::Load(folder_.path());
  }

  ModelFolder folder_;
};

TEST_F(TokenizerTest, DescribesItsTokens) {
  folder_.Write("tokenizer_config.json",
                "\xEF\xBB\xBF{\"eos_token\":\r\n\"</s>\"}");
  const auto tokenizer = Load(kSentencePiece).value();
  EXPECT_EQ(tokenizer->vocab_size(), 260);
  EXPECT_EQ(tokenizer->eos_token_id(), kEnd);
  EXPECT_EQ(tokenizer->TokenBytes(kSpaceA), " a");
  EXPECT_EQ(tokenizer->TokenBytes(0xE7), "\xE7");
  EXPECT_TRUE(tokenizer->IsSpecial(kEnd));
  EXPECT_FALSE(tokenizer->IsSpecial(kSpaceA));
  for (const int32_t outside : {-1, 260, INT32_MAX}) {
    EXPECT_EQ(tokenizer->TokenBytes(outside), "");
    EXPECT_FALSE(tokenizer->IsSpecial(outside));
    EXPECT_EQ(tokenizer->Decode(Ids{outside, kSpaceA}, false), "a");
  }
}

TEST_F(TokenizerTest, RefusesInvalidUtf8) {
  const auto tokenizer = Load(kByteLevel).value();
  for (const char* text : {"a\x80", "a\xC0\xAF", "a\xE7\x8C", "a\xED\xA0\x80",
                           "a\xE0\x80\x80", "a\xF4\x90\x80\x80"}) {
    EXPECT_TRUE(FailsWith(tokenizer->Encode(text, false).status(),
                          kInvalidArgument, "UTF-8 at byte 1"));
  }
}

// Quadratic work on these would take hours.
TEST_F(TokenizerTest, EncodesLongRuns) {
  const auto tokenizer = Load(kByteLevel).value();
  EXPECT_TRUE(tokenizer->Encode(Repeated("a", 1'000'000), false).value() ==
              Ids(500'000, 256));
  EXPECT_TRUE(tokenizer->Encode(Repeated(" ", 1'000'000), false).value() ==
              Ids(500'000, 257));
  EXPECT_TRUE(
      tokenizer->Encode(Repeated("\u0301\u0316", 200'000), false).value() ==
      BytesOf(Repeated("\u0316", 200'000) + Repeated("\u0301", 200'000)));
}

TEST_F(TokenizerTest, StreamsWholeCharactersAsSoonAsTheyEnd) {
  for (const char* file : {kByteLevel, kSentencePiece}) {
    const auto tokenizer = Load(file).value();
    Detokenizer stream(*tokenizer, BytesOf("Say:"), true);
    std::string pieces;
    for (const int32_t id : BytesOf("猫 é雨🙂x"))
      pieces += stream.Push(id) + "|";
    EXPECT_EQ(pieces + stream.Finish(), "||猫| ||é|||雨||||🙂|x|");
  }
}

TEST_F(TokenizerTest, ReplacesOnlyTheBrokenBytes) {
  const Ids ids = BytesOf("é\xE7\x8Cx\xF0\x9F");
  EXPECT_EQ(Load(kByteLevel).value()->Decode(ids, false), "é\uFFFDx\uFFFD");
  EXPECT_EQ(Load(kSentencePiece).value()->Decode(ids, false),
            "é\uFFFD\uFFFDx\uFFFD\uFFFD");
}

TEST_F(TokenizerTest, ContinuesFromThePrompt) {
  const auto tokenizer = Load(kSentencePiece).value();
  const auto after = [&](const Ids& prompt, int32_t id, bool skip_special) {
    Detokenizer stream(*tokenizer, prompt, skip_special);
    const std::string text = stream.Push(id);
    return text + stream.Finish();
  };
  EXPECT_EQ(after({kSpaceA}, kSpaceA, true), " a");
  EXPECT_EQ(after({kEnd}, kSpaceA, true), "a");
  EXPECT_EQ(after({kEnd}, kSpaceA, false), " a");
  EXPECT_EQ(after(BytesOf("\xE7\x8C"), 0xAB, true), "猫");
  EXPECT_EQ(after(BytesOf("\xE7\x8C"), 'x', true), "x");
}

TEST_F(TokenizerTest, NamesWhatItCannotLoad) {
  EXPECT_TRUE(FailsWith(Tokenizer::Load(folder_.path()).status(), kNotFound,
                        "tokenizer.json"));
  const struct {
    const char* from;
    const char* to;
    absl::StatusCode code;
    const char* words;
  } cases[] = {
      {"BPE", "Unigram", kUnimplemented, "model type Unigram"},
      {"NFC", "Precompiled", kUnimplemented, "normalizer Precompiled"},
      {"Split", "Whitespace", kUnimplemented, "pre_tokenizer Whitespace"},
      {R"(processor": {"type": "ByteLevel)", R"(processor": {"type": "Bert)",
       kUnimplemented, "post_processor Bert"},
      {R"(decoder": {"type": "ByteLevel)", R"(decoder": {"type": "CTC)",
       kUnimplemented, "decoder CTC"},
      {"null", "0.1", kUnimplemented, "dropout"},
      {R"(suffix": ")", R"(suffix": "</w>)", kUnimplemented, "word_suffix"},
      {"p{L}", "w", kUnimplemented, "\\w in a regular expression"},
      {"(?!", "(?m:", kUnimplemented, "group option"},
      {"(?!", "((", kInvalidArgument, "regular expression"},
      {"a a", "a b", kInvalidArgument, "'ab'"},
      {"256", "-1", kInvalidArgument, "id must be an integer"},
      {"true", "1", kInvalidArgument, "special must be"},
      {"]}}", "", kInvalidArgument, "invalid JSON"},
  };
  for (const auto& [from, to, code, words] : cases) {
    const absl::Status status =
        Load(absl::StrReplaceAll(kByteLevel, {{from, to}})).status();
    EXPECT_TRUE(FailsWith(status, code, words));
    EXPECT_TRUE(FailsWith(status, code, "tokenizer.json: "));
  }
  folder_.Write("tokenizer_config.json", R"({"tokenizer_class": "T5"})");
  EXPECT_TRUE(FailsWith(Load(kByteLevel).status(), kUnimplemented,
                        "tokenizer_class T5"));
}

TEST_F(TokenizerTest, RefusesAnIdThatNoTokenHas) {
  const std::string file =
      absl::StrReplaceAll(kSentencePiece, {{"[259]", "[260]"}});
  EXPECT_TRUE(FailsWith(Load(file).status(), kInvalidArgument, "the id 260"));
}

TEST_F(TokenizerTest, RefusesStepsThatMultiplyAText) {
  const std::string doubling =
      R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"},)";
  const std::array<std::string, 3> cases[] = {
      {kSentencePiece, R"("normalizers": [)", doubling},
      {kSentencePiece, R"("decoders": [)", doubling},
      {kByteLevel, R"("pretokenizers": [)", R"({"type": "ByteLevel"},)"}};
  for (const auto& [file, list, step] : cases) {
    const auto tokenizer =
        Load(absl::StrReplaceAll(file, {{list, list + Repeated(step, 50)}}));
    EXPECT_TRUE(FailsWith(tokenizer.status(), kInvalidArgument, "as long"));
  }
}

TEST_F(TokenizerTest, GivesUpOnAnExponentialExpression) {
  const auto tokenizer =
      Load(absl::StrReplaceAll(kByteLevel, {{R"( ?\\p{L}+)", "(?:a+)+$"}}));
  EXPECT_TRUE(FailsWith(
      tokenizer.value()->Encode(Repeated("a", 28) + "!", false).status(),
      kInvalidArgument, "cannot split the text"));
}

TEST_F(TokenizerTest, SurvivesMutatedFiles) {
  std::mt19937 random(2);
  int loaded = 0;
  for (int round = 0; round < 1500; ++round) {
    const char* file = round % 2 == 0 ? kByteLevel : kSentencePiece;
    const auto tokenizer = Load(Mutated(file, file, random));
    if (!tokenizer.ok()) continue;
    ++loaded;
    const auto ids = (*tokenizer)->Encode(" aaa  e\u0301\n猫</s> a", true);
    ASSERT_EQ(FindInvalidUtf8((*tokenizer)->Decode(ids.value_or(Ids()), false)),
              std::string::npos);
  }
  EXPECT_GT(loaded, 100);
}

}  // namespace
}  // namespace baton::text
