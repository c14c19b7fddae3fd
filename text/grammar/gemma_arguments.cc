#include "text/grammar/gemma_arguments.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "text/grammar/branches.h"
#include "text/grammar/pattern.h"
#include "text/reply/markers.h"

namespace baton::text {
namespace {

using parts::OneOf;
using parts::Optional;
using parts::Part;
using parts::Sequence;
using parts::Text;
using Node = OrderedJson;

// Deeper values are written as JSON, so that recursion ends.
constexpr int kMaxDepth = 4;

struct Member {
  std::string order;
  Part part;
  bool required = false;
};

Part Quoted(const Part& text) {
  return Sequence({Text(kGemmaQuote), text, Text(kGemmaQuote)});
}

// At least one of them, and all that are required, with commas between. Halving
// keeps the grammar from growing with the square of their number.
Part SomeOf(std::span<const Member> members) {
  if (members.size() == 1) return members[0].part;
  const auto left = members.first(members.size() / 2);
  const auto right = members.subspan(left.size());
  std::vector<Part> from_left = {SomeOf(left)};
  for (const Member& member : right) {
    const Part next = Sequence({Text(","), member.part});
    from_left.push_back(member.required ? next : Optional(next));
  }
  if (std::ranges::any_of(left, &Member::required)) return Sequence(from_left);
  return OneOf({Sequence(from_left), SomeOf(right)});
}

// `most` is -1 for no limit.
Part List(const Part& item, int64_t least, int64_t most) {
  if (most == 0) return Text("");
  const Part some =
      most == 1 ? item
                : Sequence({item, parts::Repeat(Sequence({Text(","), item}),
                                                std::max<int64_t>(least - 1, 0),
                                                most < 0 ? -1 : most - 1)});
  return least > 0 ? some : Optional(some);
}

class Builder {
 public:
  Builder(const Node& root, std::string_view field)
      : root_(root), field_(field), branches_(root, field) {}

  Part Value(const Node& node, int depth) {
    std::vector<Part> spellings;
    for (const Node* branch : branches_.Of(node)) {
      if (depth == 0 && branch->value("type", "") != "object") {
        Fail("{} must take an object of arguments", field_);
      }
      spellings.push_back(Branch(*branch, depth));
    }
    return OneOf(spellings);
  }

 private:
  Part Branch(const Node& node, int depth) {
    if (node.contains("enum")) return Constants(node["enum"]);
    const std::string type = node.value("type", "");
    if (type == "object" && depth < kMaxDepth) {
      return Sequence({Text("{"), Members(node, depth + 1), Text("}")});
    }
    if (type == "array" && depth < kMaxDepth && !node.contains("prefixItems") &&
        node["items"] != false &&
        node.value("minItems", 0) <= node.value("maxItems", INT32_MAX)) {
      return Sequence(
          {Text("["),
           List(Value(node["items"], depth + 1), node.value("minItems", 0),
                node.value("maxItems", -1)),
           Text("]")});
    }
    if (node.contains("x-pattern")) {
      return Quoted(parts::Matching(
          PatternInText(node["x-pattern"].get<std::string>(), kGemmaQuote[0])
              .regex));
    }
    Part text = Quoted(parts::TextWithout(kGemmaQuote));
    if (type == "string" && !node.contains("format")) return text;
    Part json = parts::JsonOf(node, root_);
    return type.empty() ? OneOf({text, json}) : json;
  }

  static Part Constants(const Node& values) {
    std::vector<Part> spellings;
    for (const Node& value : values) {
      const std::string* text = value.get_ptr<const std::string*>();
      spellings.push_back(
          text != nullptr && text->find(kGemmaQuote) == text->npos
              ? Text(fmt::format("{0}{1}{0}", kGemmaQuote, *text))
              : Text(value.dump()));
    }
    return OneOf(spellings);
  }

  Part Members(const Node& object, int depth) {
    const Node& required = object["required"];
    std::vector<Member> members;
    for (const auto& [key, value] : object["properties"].items()) {
      const bool bare = !key.empty() &&
                        key.find_first_of(kGemmaAfterKey) == key.npos &&
                        absl::StripAsciiWhitespace(key) == key;
      members.push_back(
          {absl::AsciiStrToLower(key),
           Sequence({Text((bare ? key : Node(key).dump()) + ":"),
                     Value(value, depth)}),
           std::find(required.begin(), required.end(), key) != required.end()});
    }
    if (members.empty()) {
      const Node& others = object["additionalProperties"];
      if (others == false) return Text("");
      return List(
          Sequence({parts::Matching(R"([\w.-]{1,64}:)"), Value(others, depth)}),
          0, -1);
    }
    // The order in which its template shows them to the model.
    std::ranges::stable_sort(members, {}, &Member::order);
    const Part some = SomeOf(members);
    return required.empty() ? Optional(some) : some;
  }

  const Node& root_;
  const std::string_view field_;
  BranchFinder branches_;
};

}  // namespace

Part GemmaArguments(const Node& schema, std::string_view field) {
  return Builder(schema, field).Value(schema, /*depth=*/0);
}

}  // namespace baton::text
