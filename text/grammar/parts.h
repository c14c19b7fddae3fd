// The parts that XGrammar's structural tags are built from.
#ifndef BATON_TEXT_GRAMMAR_PARTS_H_
#define BATON_TEXT_GRAMMAR_PARTS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"

// Each is JSON text, so that it is cheap to join and its size is plain.
namespace baton::text::parts {

struct Part {
  std::string json;
};

// Building a larger one throws an Error.
inline constexpr size_t kMaxGrammarBytes = 2 << 20;

Part Text(std::string_view text);
Part Matching(std::string_view regex);
// Any text, even none, that does not contain `marker`.
Part TextWithout(std::string_view marker);
// JSON that fits `node`, a part of the result `root` of ReduceSchema.
Part JsonOf(const OrderedJson& node, const OrderedJson& root);

Part Sequence(const std::vector<Part>& parts);
Part OneOf(const std::vector<Part>& parts);
Part Optional(const Part& part);
// `most` is -1 for no limit.
Part Repeat(const Part& part, int64_t least, int64_t most);

// What XGrammar compiles.
std::string GrammarOf(const Part& part);

}  // namespace baton::text::parts

#endif  // BATON_TEXT_GRAMMAR_PARTS_H_
