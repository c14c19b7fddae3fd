#include "cli/bench/trace.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "common/status.h"

namespace baton::bench {
namespace {

constexpr const char* kGood =
    R"({"timestamp": 5, "input_length": 600, "output_length": 7,)"
    R"( "hash_ids": [3, 4]})";

std::string ErrorOf(std::string_view text) {
  return std::string(MessageOf(ParseTrace(text).status()));
}

size_t SharedPrefix(const std::vector<int32_t>& a,
                    const std::vector<int32_t>& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

TEST(TraceTest, ReadsAWindowsFileInOrderOfArrival) {
  const auto trace = ParseTrace(fmt::format(
      "\xEF\xBB\xBF{}\r\n\r\n{}", kGood,
      R"({"timestamp": 0.5, "input_length": 1, "output_length": 2, "x": 1})"));
  ASSERT_TRUE(trace.ok()) << trace.status();
  ASSERT_EQ(trace->size(), 2);
  EXPECT_EQ((*trace)[0].line, 3);
  EXPECT_EQ((*trace)[0].timestamp_ms, 0.5);
  EXPECT_TRUE((*trace)[0].hash_ids.empty());
  EXPECT_EQ((*trace)[1].input_length, 600);
  EXPECT_EQ((*trace)[1].output_length, 7);
  EXPECT_EQ((*trace)[1].hash_ids, (std::vector<uint64_t>{3, 4}));
}

TEST(TraceTest, ReadsNothingPastTheLimit) {
  const auto trace =
      ParseTrace(fmt::format("{0}\n{0}\nbroken\n", kGood), {.limit = 2});
  ASSERT_TRUE(trace.ok()) << trace.status();
  EXPECT_EQ(trace->size(), 2);
}

TEST(TraceTest, NamesTheBadLineAndField) {
  const auto with = [](std::string_view field) {
    std::string line = kGood;
    return line.insert(line.size() - 1, fmt::format(", {}", field));
  };
  const std::pair<std::string, std::string> cases[] = {
      {"{", "invalid JSON"},
      {"[]", "not a JSON object"},
      {"{}", "timestamp"},
      {with(R"("timestamp": -1)"), "timestamp"},
      {with(R"("timestamp": "0")"), "timestamp"},
      {with(R"("input_length": 0)"), "input_length"},
      {with(R"("input_length": 4294967896)"), "input_length"},
      {with(R"("output_length": 1.5)"), "output_length"},
      {with(R"("output_length": -1)"), "output_length"},
      {with(R"("hash_ids": 1)"), "hash_ids"},
      {with(R"("hash_ids": [1, "2"])"), "hash_ids"},
      {with(R"("hash_ids": [1, 2, 3])"), "there are 3 hash_ids"},
      {with(R"("input_length": 5000)"), "there are 2 hash_ids"},
  };
  for (const auto& [line, cause] : cases) {
    const std::string error = ErrorOf(fmt::format("{}\n\n{}\n", kGood, line));
    EXPECT_TRUE(error.starts_with("line 3: " + cause)) << line << ": " << error;
  }
}

TEST(TraceTest, RefusesWhatIsNoTrace) {
  EXPECT_EQ(ErrorOf(" \r\n"), "there are no requests in it");
  EXPECT_TRUE(ErrorOf("\xFD\x37zXZ").starts_with("it is compressed"));
  EXPECT_EQ(MessageOf(ReadTrace("/dev/null").status()),
            "/dev/null: there are no requests in it");
}

TEST(PromptTokensTest, ShareExactlyTheBlocksOfEqualIds) {
  const PromptOptions options{.block_tokens = 8, .vocab_size = 1 << 30};
  const auto tokens = [&](int line, int length, std::vector<uint64_t> ids) {
    return PromptTokens(
        {.line = line, .input_length = length, .hash_ids = std::move(ids)},
        options);
  };
  const std::vector<int32_t> first = tokens(1, 24, {0, 1, 2});
  ASSERT_EQ(first.size(), 24);
  EXPECT_EQ(SharedPrefix(first, tokens(2, 24, {0, 1, 2})), 24);
  EXPECT_EQ(SharedPrefix(first, tokens(2, 24, {0, 1, 3})), 16);
  EXPECT_EQ(SharedPrefix(first, tokens(2, 11, {0, 1})), 11);
  EXPECT_EQ(SharedPrefix(tokens(1, 11, {0}), tokens(2, 11, {0})), 8);
  EXPECT_EQ(SharedPrefix(tokens(1, 8, {}), tokens(2, 8, {1})), 0);
}

TEST(PromptTokensTest, CoverTheVocabularyAndFollowTheSeed) {
  const TraceRequest request{.input_length = 512, .hash_ids = {0}};
  const std::vector<int32_t> tokens = PromptTokens(request, {.vocab_size = 3});
  EXPECT_EQ(std::set(tokens.begin(), tokens.end()), (std::set{0, 1, 2}));
  EXPECT_NE(tokens, PromptTokens(request, {.vocab_size = 3, .seed = 1}));
}

}  // namespace
}  // namespace baton::bench
