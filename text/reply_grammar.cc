#include "text/reply_grammar.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/error.h"
#include "text/grammar/calls.h"
#include "text/grammar/schema.h"

namespace baton::text {
namespace {

using parts::Part;

struct Tool {
  std::string field;
  std::string name;
  OrderedJson parameters;
  bool strict = false;
};

std::vector<Tool> ReadTools(const std::vector<std::string>& tools_json) {
  std::vector<Tool> tools;
  for (const std::string& text : tools_json) {
    OrderedJson function = ValueOrThrow(ParseOrderedJson(text))["function"];
    tools.push_back({fmt::format("tools[{}]", tools.size()), function["name"],
                     std::move(function["parameters"]),
                     function["strict"] == true});
  }
  return tools;
}

void CheckSize(size_t bytes, std::string_view field) {
  if (bytes > kMaxSchemaBytes) {
    Fail("{} has a schema of {} bytes; the limit is {}", field, bytes,
         kMaxSchemaBytes);
  }
}

Part Answer(const std::string& json_schema, Terms& terms) {
  CheckSize(json_schema.size(), "json_schema");
  const absl::StatusOr<OrderedJson> given = ParseOrderedJson(json_schema);
  if (!given.ok())
    Fail("json_schema is not JSON: {}", MessageOf(given.status()));
  const OrderedJson schema = ReduceSchema(*given, terms, "json_schema");
  return parts::JsonOf(schema, schema);
}

Part Call(const Tool& tool, ToolFormat format, Terms& terms) {
  OrderedJson given = tool.parameters;
  if (given.is_null()) given["properties"] = OrderedJson::object();
  if (!given.is_object() ||
      given.value("type", OrderedJson("object")) != "object")
    Fail("{} must take an object of arguments", tool.field);
  given["type"] = "object";
  // That is how a tool says that it takes no arguments.
  if (given.value("properties", OrderedJson()) == OrderedJson::object())
    given.emplace("additionalProperties", false);
  terms.exact = tool.strict;
  CheckSize(given.dump().size(), tool.field);
  OrderedJson schema = ReduceSchema(given, terms, tool.field);
  // Too little of it was left to say even that it is an object.
  if (!schema.contains("type") && !schema.contains("anyOf") &&
      !schema.contains("$ref")) {
    if (tool.strict) Fail("{} must take an object of arguments", tool.field);
    schema = ReduceSchema(OrderedJson::object({{"type", "object"}}), terms,
                          tool.field);
  }
  return CallOf(format, tool.name, schema, tool.field);
}

Part Calls(const std::vector<Tool>& tools, const ReplyDemands& demands,
           const ReplyOptions& reply, Terms& terms) {
  const std::string& only = demands.required_tool;
  std::vector<Part> calls;
  size_t bytes = 0;
  for (const Tool& tool : tools) {
    if (!only.empty() && tool.name != only) continue;
    calls.push_back(Call(tool, reply.format.tools, terms));
    bytes += calls.back().json.size();
    if (bytes > parts::kMaxGrammarBytes) break;  // CallsOf says so.
  }
  if (calls.empty()) Fail("required_tool names a tool that is not among tools");
  return CallsOf(reply.format.tools, calls,
                 /*several=*/only.empty() && !reply.at_most_one_call);
}

Part AfterReasoning(const Part& answer, const ReplyOptions& reply) {
  const ReplyFormat& format = reply.format;
  // Reasoning that stays in the text would spoil it.
  const bool may_reason = reply.may_reason && reply.separate_reasoning;
  if (!reply.in_reasoning && !may_reason) return answer;
  const Part rest = parts::Sequence({parts::TextWithout(format.think_close),
                                     parts::Text(format.think_close),
                                     parts::Matching(R"(\n{0,2})")});
  if (reply.in_reasoning) return parts::Sequence({rest, answer});
  const Part whole = parts::Sequence({parts::Text(format.think_open), rest});
  return parts::Sequence({parts::Optional(whole), answer});
}

std::string Build(const ReplyDemands& demands, const ReplyOptions& reply) {
  const std::vector<Tool> tools = ReadTools(demands.tools_json);
  const bool must_call =
      demands.call_required || !demands.required_tool.empty();
  const bool has_schema = !demands.json_schema.empty();
  if (!must_call && !has_schema && std::ranges::none_of(tools, &Tool::strict))
    return "";
  if (must_call && tools.empty()) Fail("call_required needs tools");
  if (reply.continues) {
    Fail(
        "continue_final_message cannot be used with a schema, a strict tool or "
        "a required call");
  }
  if (has_schema && reply.in_reasoning && !reply.separate_reasoning) {
    Fail(
        "separate_reasoning must be true with a schema, since this model's "
        "reply begins with reasoning");
  }
  if (has_schema && !must_call && !tools.empty() &&
      reply.format.tools == ToolFormat::kLlama3) {
    Fail(
        "json_schema cannot be used beside tools: this model's calls look like "
        "any other JSON");
  }
  Terms terms;
  std::vector<Part> answers;
  if (has_schema) {
    Part answer = Answer(demands.json_schema, terms);
    if (!must_call) answers.push_back(std::move(answer));
  }
  if (must_call || (has_schema && !tools.empty())) {
    answers.push_back(Calls(tools, demands, reply, terms));
  } else if (!has_schema) {
    answers.push_back(parts::Sequence(
        {TextWithoutCalls(reply.format.tools),
         parts::Optional(Calls(tools, demands, reply, terms))}));
  }
  return parts::GrammarOf(AfterReasoning(parts::OneOf(answers), reply));
}

}  // namespace

absl::StatusOr<std::string> ReplyGrammar(const ReplyDemands& demands,
                                         const ReplyOptions& reply) {
  return Catch([&] { return Build(demands, reply); });
}

}  // namespace baton::text
