// Whatever a model writes, parsing it does not depend on how it is cut, whole
// calls are JSON, and a reply without calls loses nothing.
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "common/status.h"
#include "tests/fuzz/fuzz.h"
#include "text/reply_parser.h"
#include "text/unicode.h"

namespace baton::fuzz {
namespace {

using enum text::ToolFormat;

constexpr char kTools[] =
    R"({"f": {"$defs": {"N": {"type": ["integer", "null"]}},
  "properties": {"s": {"type": "string"}, "n": {"$ref": "#/$defs/N"}, "o":
    {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"enum": [1]}]}}}})";

struct Sample {
  text::ToolFormat format;
  const char* text;  // @ stands for a string, and ^ for MiniMax's prefix.
};

constexpr Sample kSamples[] = {
    {kLlama3, R"({"name": "f", "parameters": {"s": "@"}}; {"name": "f"})"},
    {kLlama3, R"(<|python_tag|>{"parameters": {"s": "@"}, "name": "f"})"},
    {kHermes, R"(So:
<tool_call>
{"name": "f", "arguments": {"s": "@\"\u00e9", "o": [{"n": 1.5}]}}
</tool_call>
<tool_call>{"name": "g", "arguments": "{\"s\": \"@\"}"}</tool_call> Done.)"},
    {kQwenCoder,
     "<tool_call>\n<function=f>\n<parameter=s>\n@\n\n</parameter>\n"
     "<parameter=n>\n1\n</parameter>\n</function>\n</tool_call>"},
    {kDeepSeekV3,
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n"
     "```json\n{\"s\": \"@\"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {kDeepSeekV31,
     "So<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"s\": "
     "\"@\"}"
     "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {kDsml,
     "\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"f\">\n"
     "<｜DSML｜parameter name=\"s\" string=\"true\">@</｜DSML｜parameter>\n"
     "<｜DSML｜parameter name=\"o\" string=\"false\">[1]</｜DSML｜parameter>\n"
     "</｜DSML｜invoke>\n</｜DSML｜function_calls>"},
    {kGlm,
     "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>@</arg_value><arg_key>o"
     "</arg_key><arg_value>[{}]</arg_value></tool_call><tool_call>g</"
     "tool_call>"},
    {kKimi,
     "So<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
     "<|tool_call_argument_begin|>{\"s\": \"@\"}<|tool_call_end|>"
     "<|tool_calls_section_end|>"},
    {kGemma4,
     R"(<|tool_call>call:f{n:None,o:[{n:-1.5},[],"\n"],s:<|"|>@}<|"|>,)"
     R"(<|"|>k<|"|>: true}<tool_call|><|tool_call>call:g{}<tool_call|>)"},
    {kMiniMaxM3,
     "^<tool_call>\n^<invoke name=\"f\">^<s>@^</s>^<o>^<item>^<n>1^</n>^</item>"
     "^<item>^</item>^</o>^</invoke>\n^</tool_call>"}};

struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<std::pair<std::string, std::string>> calls;
  int whole_calls = 0;

  bool operator==(const Reply&) const = default;

  void Add(const text::ReplyDelta& delta) {
    reasoning += Checked(delta.reasoning);
    content += Checked(delta.content);
    for (const text::ToolCallDelta& call : delta.calls) {
      if (!call.name.empty()) calls.emplace_back(Checked(call.name), "");
      BATON_CHECK(call.index + 1 == std::ssize(calls));
      calls.back().second += Checked(call.arguments);
    }
  }

  static const std::string& Checked(const std::string& piece) {
    BATON_CHECK(text::FindInvalidUtf8(piece) == piece.npos);
    return piece;
  }
};

Reply Parse(const text::ReplyOptions& options, std::string_view output,
            size_t longest_piece, Round& round) {
  text::ReplyParser parser(options);
  Reply reply;
  while (!output.empty()) {
    size_t size = std::min(1 + round.Below(longest_piece), output.size());
    while (size < output.size() && text::IsContinuationByte(output[size]))
      ++size;
    reply.Add(parser.Push(output.substr(0, size)));
    output.remove_prefix(size);
  }
  reply.Add(parser.Finish());
  reply.whole_calls = parser.whole_calls();
  return reply;
}

}  // namespace

Fuzzer ReplyFuzzer() {
  std::vector<std::string> donors = {kTools, "<think> </think>"};
  for (const Sample& sample : kSamples) donors.emplace_back(sample.text);
  return [donors](Round& round) {
    const Sample& sample = round.Pick(kSamples);
    std::string output = round.OneIn(2) ? "<think>\n猫\n</think>\n" : "";
    output = absl::StrReplaceAll(
        ValidUtf8(round.Mutate(output + sample.text, donors)),
        {{"@",
          "é " + std::string(round.OneIn(2) ? 0 : 230 + round.Below(40), 'x')},
         {"^", "]<]minimax[>["}});
    round.Write("output.txt", output);
    const auto tools =
        ParseJson(round.OneIn(4) ? round.MutateJson(kTools, donors) : kTools);
    const text::ReplyOptions options = {
        .format = {sample.format, "<think>", "</think>"},
        .tools = std::make_shared<Json>(tools.value_or(Json())),
        .separate_reasoning = round.OneIn(2),
        .at_most_one_call = round.OneIn(8),
        .in_reasoning = round.OneIn(8),
        .continues = round.OneIn(8)};

    const Reply reply = Parse(options, output, SIZE_MAX, round);
    BATON_CHECK(Parse(options, output, 1, round) == reply);
    BATON_CHECK(Parse(options, output, 30, round) == reply);
    int valid = 0;
    for (const auto& [name, arguments] : reply.calls) {
      const absl::StatusOr<Json> json = ParseJson(arguments);
      valid += json.ok() && json->is_object() ? 1 : 0;
    }
    BATON_CHECK(valid == reply.whole_calls);
    BATON_CHECK(!options.at_most_one_call || reply.calls.size() <= 1);
    if (reply.calls.empty() && !options.separate_reasoning &&
        output.find("<|python_tag|>") == output.npos) {
      BATON_CHECK(reply.content == output);
    }
    return reply.whole_calls > 0;
  };
}

}  // namespace baton::fuzz
