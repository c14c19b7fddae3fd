#include "text/grammar/parts.h"

#include <nlohmann/json.hpp>

#include "text/error.h"
#include "text/reply/arguments.h"

namespace baton::text::parts {
namespace {

// Enough to indent deeply. Without a bound, a model can go on with it for ever.
constexpr int kMostBlanks = 24;

std::string Quoted(std::string_view text) {
  std::string json = "\"";
  AppendEscaped(text, json);
  return json + '"';
}

void CheckSize(size_t bytes) {
  if (bytes > kMaxGrammarBytes)
    Fail("tools are too large to enforce: their grammar is over {} bytes",
         kMaxGrammarBytes);
}

Part Make(std::string_view type, std::string_view members) {
  CheckSize(members.size());
  return {fmt::format(R"({{"type":"{}",{}}})", type, members)};
}

Part Join(std::string_view type, const std::vector<Part>& parts) {
  if (parts.size() == 1) return parts[0];
  std::string list;
  for (const Part& part : parts) {
    list.append(list.empty() ? "" : ",").append(part.json);
    CheckSize(list.size());
  }
  return Make(type, R"("elements":[)" + list + "]");
}

}  // namespace

Part Text(std::string_view text) {
  return Make("const_string", R"("value":)" + Quoted(text));
}

Part Matching(std::string_view regex) {
  return Make("regex", R"("pattern":)" + Quoted(regex));
}

Part TextWithout(std::string_view marker) {
  return Make("any_text", R"("excludes":[)" + Quoted(marker) + "]");
}

Part JsonOf(const OrderedJson& node, const OrderedJson& root) {
  std::string schema = node.dump();
  if (!node.contains("$defs") && root.contains("$defs") &&
      schema.find(R"("$ref")") != schema.npos) {
    schema.insert(1, R"("$defs":)" + root["$defs"].dump() + ",");
  }
  return Make("json_schema",
              fmt::format(R"("max_whitespace_cnt":{},"json_schema":{})",
                          kMostBlanks, schema));
}

Part Sequence(const std::vector<Part>& parts) {
  return parts.empty() ? Text("") : Join("sequence", parts);
}

Part OneOf(const std::vector<Part>& parts) { return Join("or", parts); }

Part Optional(const Part& part) {
  return Make("optional", R"("content":)" + part.json);
}

Part Repeat(const Part& part, int64_t least, int64_t most) {
  return Make("repeat", fmt::format(R"("min":{},"max":{},"content":{})", least,
                                    most, part.json));
}

std::string GrammarOf(const Part& part) {
  return R"({"type":"structural_tag","format":)" + part.json + "}";
}

}  // namespace baton::text::parts
