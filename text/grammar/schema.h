// Reduces a JSON Schema to the part that XGrammar enforces exactly. Left to
// itself, XGrammar skips what it does not know, without a word.
#ifndef BATON_TEXT_GRAMMAR_SCHEMA_H_
#define BATON_TEXT_GRAMMAR_SCHEMA_H_

#include <cstdint>
#include <string_view>

#include "common/json.h"

namespace baton::text {

enum class Rigor : uint8_t {
  kExact,    // What cannot be enforced is an error.
  kLenient,  // It is left out.
};

// Every value that fits the result fits `schema`, if that is kExact. Each node
// of the result is one of:
//
//   {}                              any value
//   {"$ref": "#/$defs/NAME"}        the root holds "$defs", if any are needed
//   {"anyOf": [...]}
//   {"enum": [...]}
//   {"type": ONE, ...}              an object has "properties", "required" and
//                                   "additionalProperties"; an array has
//                                   "items"; a string with a "pattern" has its
//                                   untranslated form in "x-pattern"
//
// Throws an Error that begins with `field` and says where the fault is.
OrderedJson ReduceSchema(const OrderedJson& schema, Rigor rigor,
                         std::string_view field);

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_SCHEMA_H_
