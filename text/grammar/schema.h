// Reduces a JSON Schema to the part that XGrammar enforces exactly. Left to
// itself, XGrammar skips what it does not know, without a word.
#ifndef BATON_TEXT_GRAMMAR_SCHEMA_H_
#define BATON_TEXT_GRAMMAR_SCHEMA_H_

#include <string_view>

#include "common/json.h"

namespace baton::text {

// On which one request's schemas are reduced.
class Terms {
 public:
  // The cost of a rule of grammar, in bytes of fixed text.
  static constexpr double kRule = 10;

  // Otherwise what cannot be enforced is left out.
  bool exact = true;

  // These two throw an Error: the first if `exact`, and the second once the
  // grammar would take too long to compile, which cannot be interrupted.
  void Unenforced(std::string_view what) const;
  void Charge(double cost);
  bool exhausted() const;

 private:
  double cost_ = 0;
};

// Every value that fits the result fits `schema`, if the terms are exact. Each
// node of the result is one of:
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
OrderedJson ReduceSchema(const OrderedJson& schema, Terms& terms,
                         std::string_view field);

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_SCHEMA_H_
