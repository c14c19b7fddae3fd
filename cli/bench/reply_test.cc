#include "cli/bench/reply.h"

#include <gtest/gtest.h>

#include "cli/bench/sse.h"

namespace baton::bench {
namespace {

using Strings = std::vector<std::string>;

TEST(SseParserTest, GivesTheSameEventsHoweverTheStreamIsCut) {
  constexpr std::string_view kStream =
      "\xEF\xBB\xBF"
      "data: a\n\n"
      ": a comment\n\n"
      "data:\n\n"
      "event: x\r\nid: 1\r\ndata:b\r\ndata:  c\r\n\r\n"
      "data: d\r\r"
      "database: no\n\n"
      "data: never ended\n";
  for (size_t size = 1; size <= kStream.size(); ++size) {
    SseParser parser;
    Strings events;
    for (size_t at = 0; at < kStream.size(); at += size) {
      const Strings more = parser.Feed(kStream.substr(at, size)).value();
      events.insert(events.end(), more.begin(), more.end());
    }
    EXPECT_EQ(events, (Strings{"a", "b\n c", "d"})) << size;
  }
}

TEST(SseParserTest, RefusesAnEndlessEvent) {
  SseParser parser;
  const std::string line =
      "data: " + std::string(SseParser::kMaxEventBytes / 2, 'x') + "\n";
  EXPECT_TRUE(parser.Feed(line).ok());
  EXPECT_FALSE(parser.Feed(line).ok());
}

// The events come at 1 s, 2 s and so on, and the body ends at 100 s.
Record Read(const Strings& events, std::string_view broken = "") {
  Record record{.prompt_tokens = 5};
  StreamReader reader(record);
  double now = 0;
  for (std::string event : events) {
    std::erase(event, '\n');
    reader.Feed("data: " + event + "\n\n", ++now);
  }
  reader.Finish(100, broken, "cause");
  return record;
}

std::string Chunk(const std::string& choice) {
  return R"({"usage": null, "choices": [{)" + choice + "}]}";
}

const std::string kToken = Chunk(R"("text": "a", "finish_reason": null)");
const std::string kLast = Chunk(R"("text": "b", "finish_reason": "length")");

TEST(StreamReaderTest, TimesOnlyTheChunksThatCarryTokens) {
  const Record record = Read({
      R"({"choices": []})",
      Chunk(R"("delta": {"role": "assistant", "content": ""})"),
      Chunk(R"("delta": {"reasoning_content": "hm", "content": null})"),
      Chunk(R"("delta": {"content": ""})"),  // Half a character.
      Chunk(R"("delta": {})"),
      Chunk(R"("delta": {"tool_calls": [{}]})"),
      Chunk(R"("delta": {"content": ""}, "finish_reason": "stop")"),
      R"({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 9,
          "prompt_tokens_details": {"cached_tokens": 4}}})",
      "[DONE]",
  });
  EXPECT_TRUE(record.completed());
  EXPECT_EQ(record.ttft(), 3);
  EXPECT_EQ(record.gaps, (std::vector<float>{1, 2}));
  EXPECT_EQ(record.e2e(), 7);
  EXPECT_EQ(record.tpot(), 0.5);
  EXPECT_EQ(record.prompt_tokens, 9);
  EXPECT_EQ(record.cached_tokens, 4);
}

TEST(StreamReaderTest, CountsTokensItselfWithoutUsage) {
  const Record record =
      Read({kToken, Chunk(R"("text": "", "token_ids": [1, 2, 3])"), kLast});
  EXPECT_TRUE(record.completed());
  EXPECT_FALSE(record.has_usage);
  EXPECT_EQ(record.output_tokens, 5);
  EXPECT_EQ(record.prompt_tokens, 5);
  EXPECT_EQ(record.cached_tokens, std::nullopt);
}

TEST(StreamReaderTest, TakesUsageBesideARepeatedChoice) {
  const Record record = Read(
      {kToken, kLast,
       R"({"choices": [{"text": ""}], "usage": {"completion_tokens": 7}})"});
  EXPECT_TRUE(record.completed());
  EXPECT_EQ(record.output_tokens, 7);
  EXPECT_EQ(record.gaps.size(), 1);
}

TEST(StreamReaderTest, CompletesOnlyAStreamThatFinished) {
  EXPECT_EQ(Read({}).outcome, "incomplete");
  EXPECT_EQ(Read({kToken, "[DONE]"}).outcome, "incomplete");
  EXPECT_EQ(Read({kLast}, "timeout").outcome, "timeout");
  EXPECT_EQ(Read({kLast, "[DONE]"}, "timeout").outcome, kCompleted);
  EXPECT_EQ(Read({kToken, "{", kLast}).outcome, "malformed");
  EXPECT_EQ(Read({Chunk(R"("finish_reason": "abort")")}).outcome,
            "stream_error");

  const Record failed = Read({kLast, R"({"error": {"message": "no"}})"});
  EXPECT_EQ(failed.outcome, "stream_error");
  EXPECT_EQ(failed.message, "no");
}

TEST(StreamReaderTest, PassesOverFieldsOfTheWrongType) {
  const Record record =
      Read({"1", "[]", R"({"choices": 1, "usage": []})", R"({"choices": [1]})",
            Chunk(R"("delta": 1, "token_ids": "x", "finish_reason": 1)"),
            R"({"usage": {"completion_tokens": 99999999999}})", kLast});
  EXPECT_EQ(record.ttft(), 7);
  EXPECT_EQ(record.output_tokens, 1);
}

TEST(ErrorMessageTest, KnowsTheUsualShapes) {
  for (const char* body :
       {R"({"error": {"message": "x"}})", R"({"error": "x"})",
        R"({"message": "x"})", R"({"detail": "x"})", "x"}) {
    EXPECT_EQ(ErrorMessage(body), "x") << body;
  }
}

}  // namespace
}  // namespace baton::bench
