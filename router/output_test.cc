#include "router/output.h"

#include <filesystem>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "router/test_support.h"

namespace baton::router {
namespace {

// Token i is the byte i, and token 256 is special.
std::unique_ptr<text::Tokenizer> ByteTokenizer() {
  std::string vocab = R"("<s>": 256)";
  for (int i = 0; i < 256; ++i) {
    vocab += fmt::format(R"(, "<0x{:02X}>": {})", i, i);
  }
  std::string folder = testing::TempDir() + "baton-tokenizer-XXXXXX";
  BATON_CHECK(mkdtemp(folder.data()) != nullptr);
  std::ofstream(folder + "/tokenizer.json")
      << R"({"added_tokens": [{"id": 256, "content": "<s>", "special": true}],
             "decoder": {"type": "Sequence", "decoders": [
                 {"type": "ByteFallback"}, {"type": "Fuse"}]},
             "model": {"type": "BPE", "byte_fallback": true, "merges": [],
                       "vocab": {)"
      << vocab << "}}}";
  auto tokenizer = text::Tokenizer::Load(folder);
  std::filesystem::remove_all(folder);
  return std::move(tokenizer).value();
}

// The worker generates the bytes of `output`, with '^' for the special token.
// Whatever the size of its events, the result must be the same.
v1::GenerateResponse Build(std::string_view output, const std::string& request,
                           const std::string& token_request = "",
                           v1::FinishReason reason = v1::FINISH_REASON_LENGTH,
                           const text::ReplyOptions& reply = {}) {
  static const ServedModel model{.tokenizer = ByteTokenizer()};
  v1::GenerateResponse first;
  for (size_t group = 1; group <= output.size() + 1; ++group) {
    OutputBuilder builder(
        Proto<v1::GenerateRequest>(request),
        Proto<v1::TokenRequest>("prompt: [65, 66] " + token_request), model,
        reply);
    v1::GenerateResponse response;
    for (size_t at = 0; !response.has_usage(); at += group) {
      v1::DecodeEvent event;
      event.set_cached_tokens(1);
      for (const unsigned char byte : output.substr(at, group)) {
        event.add_tokens()->set_id(byte == '^' ? 256 : byte);
      }
      // For some sizes the finish comes in an event of its own.
      if (at + group > output.size()) event.set_finish_reason(reason);
      builder.Append(event, response);
    }
    if (group == 1) first = response;
    EXPECT_EQ(response.ShortDebugString(), first.ShortDebugString()) << group;
  }
  return first;
}

TEST(OutputBuilder, CountsUpToTheTokenThatCompletesAStopString) {
  ExpectProto(Build("abcdef", "stop: ['zz', 'cd']"), R"(
      text: "ab" token_ids: [97, 98, 99, 100] finish_reason: FINISH_REASON_STOP
      usage { prompt_tokens: 2 completion_tokens: 4 cached_tokens: 1 }
      stop_string: "cd")");
}

TEST(OutputBuilder, AStopStringAtTheLengthLimitIsAStop) {
  EXPECT_EQ(Build("abc", "stop: 'c'").finish_reason(), v1::FINISH_REASON_STOP);
}

TEST(OutputBuilder, ReleasesTheStartOfAStopStringAtTheEnd) {
  const v1::GenerateResponse response = Build("abc", "stop: 'bcd'");
  EXPECT_EQ(response.text(), "abc");
  EXPECT_EQ(response.finish_reason(), v1::FINISH_REASON_LENGTH);
}

TEST(OutputBuilder, DoesNotSearchTheFirstMinTokens) {
  EXPECT_EQ(Build("a.b.c", "stop: '.'", "min_tokens: 1").text(), "a");
  EXPECT_EQ(Build("a.b.c", "stop: '.'", "min_tokens: 2").text(), "a.b");
}

TEST(OutputBuilder, StopAndSpecialTokensAreCountedButAddNoText) {
  ExpectProto(Build("a^b.", "", "stop_token_ids: 46", v1::FINISH_REASON_STOP),
              R"(text: "ab" token_ids: [97, 256, 98, 46]
                 finish_reason: FINISH_REASON_STOP
                 usage { prompt_tokens: 2 completion_tokens: 4
                         cached_tokens: 1 })");
}

TEST(OutputBuilder, JoinsCharactersThatSpanTokens) {
  EXPECT_EQ(Build("猫 é雨🙂x", "").text(), "猫 é雨🙂x");
  EXPECT_EQ(Build("猫 é雨🙂x", "stop: '🙂'").text(), "猫 é雨");
  EXPECT_EQ(Build("a\xE7", "").text(), "a\uFFFD");
}

TEST(OutputBuilder, GivesEachTokenItsBytesAndCharacterOffset) {
  const v1::GenerateResponse response = Build("éx", "logprobs: 0");
  ASSERT_EQ(response.logprobs_size(), 3);
  ExpectProto(response.logprobs(1), R"(chosen { id: 169 text: "\251" })");
  ExpectProto(response.logprobs(2),
              R"(chosen { id: 120 text: "x" } text_offset: 1)");
}

constexpr char kCall[] =
    R"(<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>)";

text::ReplyOptions WithTools() {
  return {.format = text::DetectReplyFormat("<think> <tool_call> arguments"),
          .tools = std::make_shared<Json>(ParseJson(R"({"f": {}})").value()),
          .separate_reasoning = true};
}

TEST(OutputBuilder, SeparatesReasoningTextAndCalls) {
  const auto build = [](const std::string& id) {
    return Build(fmt::format("<think>r</think>t{0}{0}", kCall), "", id,
                 v1::FINISH_REASON_STOP, WithTools());
  };
  const v1::GenerateResponse response = build("id: 'a'");
  EXPECT_EQ(response.reasoning(), "r");
  EXPECT_EQ(response.text(), "t");
  EXPECT_EQ(response.finish_reason(), v1::FINISH_REASON_TOOL_CALLS);
  ASSERT_EQ(response.tool_calls_size(), 2);
  const v1::ToolCallPart& second = response.tool_calls(1);
  EXPECT_EQ(second.index(), 1);
  EXPECT_EQ(second.name(), "f");
  EXPECT_EQ(second.arguments_json(), R"({"a": 1})");
  EXPECT_NE(second.id(), response.tool_calls(0).id());
  EXPECT_NE(second.id(), build("id: 'b'").tool_calls(1).id());
}

TEST(OutputBuilder, EndsWithTheFirstCallIfAskedTo) {
  text::ReplyOptions reply = WithTools();
  reply.at_most_one_call = true;
  const v1::GenerateResponse response = Build(
      fmt::format("{0}{0}", kCall), "", "", v1::FINISH_REASON_LENGTH, reply);
  EXPECT_EQ(response.tool_calls_size(), 1);
  EXPECT_EQ(response.finish_reason(), v1::FINISH_REASON_TOOL_CALLS);
  EXPECT_LT(response.usage().completion_tokens(), std::ssize(kCall));
}

TEST(OutputBuilder, DoesNotAskForAnUnfinishedCallToBeRun) {
  const v1::GenerateResponse response = Build(
      fmt::format(R"({}<tool_call>{{"name": "f", "arguments": {{"a": "{})",
                  kCall, std::string(text::kHeldArgumentBytes, 'a')),
      "", "", v1::FINISH_REASON_STOP, WithTools());
  EXPECT_EQ(response.tool_calls_size(), 2);
  EXPECT_EQ(response.finish_reason(), v1::FINISH_REASON_STOP);
}

}  // namespace
}  // namespace baton::router
