#include "text/grammar/calls.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "text/error.h"
#include "text/grammar/branches.h"
#include "text/grammar/gemma_arguments.h"
#include "text/grammar/pattern.h"
#include "text/reply/markers.h"

namespace baton::text {
namespace {

using enum ToolFormat;
using parts::OneOf;
using parts::Optional;
using parts::Part;
using parts::Sequence;
using parts::Text;
using Node = OrderedJson;

// Deeper values of MiniMax-M3's are written as JSON, so that recursion ends.
constexpr int kMaxElementDepth = 4;

std::string Join(std::string_view a, std::string_view b,
                 std::string_view c = {}, std::string_view d = {}) {
  return fmt::format("{}{}{}{}", a, b, c, d);
}

// The arguments of the formats that write each as bare text between tags.
class TaggedArguments {
 public:
  TaggedArguments(ToolFormat format, const Node& root, std::string_view field)
      : format_(format),
        markers_(MarkersOf(format)),
        root_(root),
        field_(field),
        branches_(root, field) {}

  Part Build() {
    std::vector<Part> shapes;
    for (const Node* object : branches_.Of(root_))
      shapes.push_back(Members(*object, /*depth=*/0));
    return OneOf(shapes);
  }

 private:
  Part Members(const Node& object, int depth) {
    if (object.value("type", "") != "object")
      Fail("{} must take an object of arguments", field_);
    const Node& required = object["required"];
    std::vector<Part> members;
    for (const auto& [key, value] : object["properties"].items()) {
      if (key.empty() || key[0] == '/' ||
          key.find_first_of("<>\"\n") != key.npos)
        Fail("{} has a property whose name this model cannot write", field_);
      const Part member = format_ == kMiniMaxM3 ? Element(key, value, depth)
                                                : Argument(Text(key), value);
      const bool needed =
          std::find(required.begin(), required.end(), key) != required.end();
      members.push_back(needed ? member : Optional(member));
    }
    // No grammar can make a closing tag repeat a key that the model chose.
    if (const Node& others = object["additionalProperties"];
        members.empty() && others != false && format_ != kMiniMaxM3) {
      return parts::Repeat(Argument(parts::Matching(R"([\w.-]{1,64})"), others),
                           0, -1);
    }
    return Sequence(members);
  }

  // The spellings of a value, as bare strings and otherwise.
  struct Spellings {
    std::vector<Part> strings;
    std::vector<Part> others;

    Part Any() {
      others.insert(others.end(), strings.begin(), strings.end());
      return OneOf(others);
    }
  };

  void Spell(const Node& branch, std::string_view end, Spellings& spellings) {
    if (branch.contains("enum")) {
      for (const Node& value : branch["enum"]) {
        if (value.is_string()) {
          spellings.strings.push_back(Text(value.get<std::string>()));
        } else {
          spellings.others.push_back(Text(value.dump()));
        }
      }
      return;
    }
    const std::string type = branch.value("type", "");
    if (branch.contains("x-pattern")) {
      spellings.strings.push_back(parts::Matching(
          PatternInText(branch["x-pattern"].get<std::string>(), end[0]).regex));
    } else if (type == "string" || type.empty()) {
      spellings.strings.push_back(parts::TextWithout(end));
    }
    if (type != "string")
      spellings.others.push_back(parts::JsonOf(branch, root_));
  }

  Part Argument(const Part& key, const Node& value) {
    Spellings spellings;
    for (const Node* branch : branches_.Of(value))
      Spell(*branch, markers_.value_close, spellings);
    const Part newline = Optional(Text("\n"));
    std::vector<Part> all = {Text(markers_.key_open), key,
                             Text(markers_.key_close)};
    if (format_ == kQwenCoder) {
      all.insert(all.end(), {Text("\n"), spellings.Any(), Text("\n")});
    } else if (format_ == kGlm) {
      all.insert(all.end(),
                 {newline, Text(markers_.value_open), spellings.Any()});
    } else {
      std::vector<Part> stated;
      if (!spellings.strings.empty())
        stated.push_back(Sequence({Text("true\">"), OneOf(spellings.strings)}));
      if (!spellings.others.empty())
        stated.push_back(Sequence({Text("false\">"), OneOf(spellings.others)}));
      all.push_back(OneOf(stated));
    }
    all.insert(all.end(), {Text(markers_.value_close), newline});
    return Sequence(all);
  }

  Part Element(std::string_view tag, const Node& value, int depth) {
    const std::vector<const Node*> branches = branches_.Of(value);
    Spellings spellings;
    for (const Node* branch : branches) {
      const std::string type = branch->value("type", "");
      // An empty element of a union would not say which type it has.
      const bool may_be_empty = branches.size() == 1;
      const bool nests = depth < kMaxElementDepth;
      if (nests && type == "object" && !(*branch)["properties"].empty() &&
          (may_be_empty || !(*branch)["required"].empty())) {
        spellings.others.push_back(Members(*branch, depth + 1));
      } else if (nests && type == "array" && !branch->contains("prefixItems") &&
                 (*branch)["items"] != false &&
                 branch->value("maxItems", 1) > 0) {
        const int64_t least = branch->value("minItems", 0);
        spellings.others.push_back(
            parts::Repeat(Element("item", (*branch)["items"], depth + 1),
                          may_be_empty ? least : std::max<int64_t>(least, 1),
                          branch->value("maxItems", -1)));
        if (least == 0) spellings.others.push_back(Text("[]"));
      } else {
        Spell(*branch, kMiniMaxPrefix, spellings);
      }
    }
    return Sequence({Text(Join(kMiniMaxPrefix, "<", tag, ">")), spellings.Any(),
                     Text(Join(kMiniMaxPrefix, "</", tag, ">"))});
  }

  const ToolFormat format_;
  const Markers markers_;
  const Node& root_;
  const std::string_view field_;
  BranchFinder branches_;
};

}  // namespace

Part CallOf(ToolFormat format, std::string_view name, const Node& schema,
            std::string_view field) {
  const Markers markers = MarkersOf(format);
  const auto around_json = [&](std::string_view before,
                               std::string_view after) {
    return Sequence({Text(before), parts::JsonOf(schema, schema), Text(after)});
  };
  if (format == kHermes || format == kLlama3) {
    return around_json(
        fmt::format(R"({{"name": {}, "{}": )", Node(name).dump(),
                    format == kHermes ? "arguments" : "parameters"),
        "}");
  }
  if (name.find_first_of(kAfterName) != name.npos)
    Fail("{} has a name that this model cannot write", field);
  if (format == kDeepSeekV3) {
    return around_json(Join(markers.call_open, "function", markers.name_close,
                            Join(name, "\n```json\n")),
                       Join("\n```", markers.call_close));
  }
  if (format == kKimi) {
    return Sequence({Text(Join(markers.call_open, kKimiNamespace, name, ":")),
                     parts::Matching(R"(\d{1,4})"),
                     around_json(markers.name_close, markers.call_close)});
  }
  const std::string head = Join(markers.call_open, name, markers.name_close);
  if (format == kGemma4)
    return Sequence({Text(head), GemmaArguments(schema, field)});
  if (format == kDeepSeekV31) return around_json(head, markers.call_close);
  return Sequence({Text(head), Optional(Text("\n")),
                   TaggedArguments(format, schema, field).Build(),
                   Text(format == kMiniMaxM3 ? Join(kMiniMaxPrefix, "</invoke>")
                                             : markers.call_close)});
}

Part CallsOf(ToolFormat format, const std::vector<Part>& calls, bool several) {
  const Markers markers = MarkersOf(format);
  const Part newline = Optional(Text("\n"));
  const Part open = Text(markers.section_open);
  const Part close = Text(markers.section_close);
  const auto some = [&](std::vector<Part> each) {
    if (!several) return Sequence(each);
    each.push_back(newline);
    return parts::Repeat(Sequence(each), 1, -1);
  };
  switch (format) {
    case kLlama3:  // Its template takes back only one call in a message.
      return Sequence({Optional(open), OneOf(calls)});
    case kGlm:
      return some({open, OneOf(calls)});
    case kGemma4:
      return some({open, OneOf(calls), close});
    case kHermes:
    case kQwenCoder:
      return some({open, newline, OneOf(calls), newline, close});
    default:
      return Sequence({open, newline, some({OneOf(calls)}), newline, close});
  }
}

Part TextWithoutCalls(ToolFormat format) {
  const Part text = parts::TextWithout(MarkersOf(format).section_open);
  if (format != kLlama3) return text;
  // An answer that begins with a brace may be taken for a call.
  return Optional(Sequence({parts::Matching(R"([^{< \t\r\n])"), text}));
}

}  // namespace baton::text
