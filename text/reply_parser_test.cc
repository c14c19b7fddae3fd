// tests/text parses what templates write, and tests/fuzz mutated replies. These
// tests pin down what becomes of untidy and broken ones.
#include "text/reply_parser.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "text/test_support.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

using enum ToolFormat;

constexpr char kTools[] = R"({"f": {
  "$defs": {"Loop": {"$ref": "#/$defs/Loop"},
            "Box": {"type": "object", "properties": {"item": {"type": "string"}}}},
  "properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "b": {"type": "boolean"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "choice": {"enum": ["1", "2"]}, "loop": {"$ref": "#/$defs/Loop"},
    "box": {"$ref": "#/$defs/Box"},
    "list": {"type": "array", "items": {"type": "string"}}}}})";

class ReplyParserTest : public testing::Test {
 protected:
  // As "reasoning|content|name arguments|name arguments...".
  std::string ParseInPieces(std::string_view text, size_t characters) {
    ReplyParser parser(options_);
    std::vector<std::string> fields(2);
    const auto add = [&](const ReplyDelta& delta) {
      fields[0] += delta.reasoning;
      fields[1] += delta.content;
      for (const ToolCallDelta& call : delta.calls) {
        if (!call.name.empty()) fields.push_back(call.name + " ");
        fields.at(2 + call.index) += call.arguments;
      }
    };
    for (size_t end = 0; end < text.size();) {
      const size_t begin = end;
      for (size_t i = 0; i < characters && end < text.size(); ++i) {
        NextChar(text, end);
      }
      add(parser.Push(text.substr(begin, end - begin)));
    }
    add(parser.Finish());
    whole_calls_ = parser.whole_calls();
    std::string joined = fields[0];
    for (size_t i = 1; i < fields.size(); ++i) joined += "|" + fields[i];
    return joined;
  }

  std::string Parse(ToolFormat format, std::string_view text) {
    options_.format.tools = format;
    const std::string result = ParseInPieces(text, text.size());
    for (const size_t characters : {1, 2, 7}) {
      EXPECT_EQ(ParseInPieces(text, characters), result);
    }
    return result;
  }

  ReplyOptions options_ = {
      .format = {kHermes, "<think>", "</think>"},
      .tools = std::make_shared<Json>(ParseJson(kTools).value()),
      .separate_reasoning = true};
  int whole_calls_ = 0;
};

TEST_F(ReplyParserTest, DefaultsHoldNothingBack) {
  ReplyParser parser({});
  EXPECT_EQ(parser.Push(" <think><tool_").content, " <think><tool_");
}

TEST_F(ReplyParserTest, ReasoningComesOnlyFirst) {
  EXPECT_EQ(Parse(kNone, "\n<think>\na\n\nb\n</think>\n\nc\n"), "a\n\nb|c\n");
  EXPECT_EQ(Parse(kNone, "</think>c"), "|c");
  EXPECT_EQ(Parse(kNone, " c<think>d</think>"), "| c<think>d</think>");
  EXPECT_EQ(Parse(kNone, "<think>a</thi"), "a</thi|");
  EXPECT_EQ(Parse(kNone, "<thi"), "|<thi");
  options_.in_reasoning = true;
  EXPECT_EQ(Parse(kNone, "\na</think> c"), "a|c");
  options_.continues = true;
  EXPECT_EQ(Parse(kNone, " a</think>c"), " a|c");
  options_.in_reasoning = false;
  EXPECT_EQ(Parse(kNone, " <think>a"), "| <think>a");
}

TEST_F(ReplyParserTest, ACallInReasoningIsNoCall) {
  const std::string thought = R"(<tool_call>{"name": "f"}</tool_call>)";
  const std::string reply = "<think>" + thought + "</think>\n" + thought;
  EXPECT_EQ(Parse(kHermes, reply), thought + "||f {}");
  options_.separate_reasoning = false;
  EXPECT_EQ(Parse(kHermes, reply), "|<think>" + thought + "</think>|f {}");
}

TEST_F(ReplyParserTest, UntidyCallsAreRead) {
  for (const char* text : {
           R"(<tool_call>{"arguments": {"s": "}\n"}, "name": "f"}</tool_call>)",
           R"(<tool_call>{"name": "f", "arguments": "{\"s\": \"}\\n\"}"})",
           R"(<tool_call>{"name": "f", "arguments": {"s": "}\n"}</tool_call>)",
           R"(<tool_call>{"name": "f", "arguments": {"s": "}\n"}} </tool_c)",
           "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"}\n\"}}\n",
       }) {
    EXPECT_EQ(Parse(kHermes, text), R"(||f {"s": "}\n"})") << text;
  }
  EXPECT_EQ(Parse(kHermes, R"(a <tool_call> b
<tool_call>{"name": "other"}</tool_call>

c)"),
            "|a <tool_call> b\nc|other {}");
}

TEST_F(ReplyParserTest, BrokenCallsAreContent) {
  const std::pair<ToolFormat, std::string> cases[] = {
      {kHermes, "a\n<tool_ca"},
      {kHermes, "<tool_call></tool_call>"},
      {kHermes, R"(<tool_call>{"arguments": {}}</tool_call>)"},
      {kHermes, R"(<tool_call>{"name": "f", "arguments": {"n": 1,}})"},
      {kHermes, R"(<tool_call>{"name": "f", "arguments": {"s": "rm -r /)"},
      {kLlama3, R"( {"name": "John", "parameters": {}})"},
      {kLlama3, R"(Try {"name": "f", "parameters": {}})"},
      {kGlm, "<tool_call>f<arg_key>s</arg_key>x</tool_call>"},
      {kGlm, "<tool_call>f<arg_key>s</arg_key><arg_value>x</arg_va"},
      {kDeepSeekV31, "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f{}"},
      {kMiniMaxM3,
       "]<]minimax[>[<tool_call>]<]minimax[>[<invoke name=\"f\">"
       "]<]minimax[>[<s>x]<]minimax[>[</n>"},
  };
  for (const auto& [format, text] : cases) {
    EXPECT_EQ(Parse(format, text), "|" + text);
    EXPECT_EQ(whole_calls_, 0);
  }
}

TEST_F(ReplyParserTest, ALongCallStreamsAndIsNeverClosedForTheModel) {
  const std::string value(kHeldArgumentBytes, 'x');
  const std::string begun =
      "<tool_call>f<arg_key>s</arg_key><arg_value>" + value;
  EXPECT_EQ(Parse(kGlm, begun + "</arg_v"), "||f {\"s\": \"" + value);
  EXPECT_EQ(whole_calls_, 0);

  ReplyParser parser(options_);
  EXPECT_EQ(parser.Push(begun).calls.at(0).name, "f");
  EXPECT_EQ(parser.Push("\"<").calls.at(0).arguments, "\\\"");
  EXPECT_EQ(parser.Push("/arg_value></tool_call>").calls.at(0).arguments,
            "\"}");
  EXPECT_EQ(parser.whole_calls(), 1);
}

TEST_F(ReplyParserTest, Llama) {
  EXPECT_EQ(Parse(kLlama3, R"(<|python_tag|>{"type": "function", "name": "f",
      "parameters": {"n": 1}}; {"name": "f", "parameters": {}})"),
            R"(||f {"n": 1}|f {})");
  EXPECT_EQ(Parse(kLlama3, "<|python_tag|>print(1)"), "|print(1)");
  EXPECT_EQ(ReplyParser(options_).Push(R"({"answer": 4)").content,
            R"({"answer": 4)");
}

TEST_F(ReplyParserTest, ValuesFollowTheSchema) {
  const std::array<std::string, 3> cases[] = {
      {"s", "12", "\"12\""},
      {"s", " \"\t", R"(" \"\t")"},
      {"s", "", "\"\""},
      {"n", " 12 ", "12"},
      {"n", "many", "\"many\""},
      {"n", {"1\0002", 3}, R"("1\u00002")"},
      {"b", "True", "true"},
      {"list", R"(['"\'', "'None", None])", R"(["\"'", "'None", null])"},
      {"list", R"(["\\x\""])", R"(["\\x\""])"},
      {"maybe", "null", "null"},
      {"maybe", "1", "\"1\""},
      {"choice", "1", "\"1\""},
      {"loop", "[1]", "[1]"},
      {"unknown", "x", "\"x\""},
  };
  for (const auto& [key, text, json] : cases) {
    EXPECT_EQ(Parse(kQwenCoder, "<tool_call>\n<function=f>\n<parameter=" + key +
                                    ">\n" + text + "\n</parameter></function>"),
              "||f {\"" + key + "\": " + json + "}");
  }
}

TEST_F(ReplyParserTest, MiniMaxElementsFollowTheSchema) {
  const std::string text = absl::StrReplaceAll(
      "<tool_call><invoke name=\"f\"><list></list><box><item>1</item></box>"
      "<x><item><x>1</x></item><item>a</item></x></invoke></tool_call>",
      {{"<", "]<]minimax[>[<"}});
  EXPECT_EQ(Parse(kMiniMaxM3, text),
            R"(||f {"list": [], "box": {"item": "1"}, "x": [{"x": 1}, "a"]})");
}

TEST_F(ReplyParserTest, AtMostOneCall) {
  options_.at_most_one_call = true;
  EXPECT_EQ(Parse(kGlm, "<tool_call>f</tool_call>a<tool_call>f</tool_call>"),
            "||f {}");
  ReplyParser parser(options_);
  parser.Push("<tool_call>f</tool_call");
  EXPECT_FALSE(parser.done());
  parser.Push(">");
  EXPECT_TRUE(parser.done());
}

}  // namespace
}  // namespace baton::text
