// Comparison and arithmetic, by Python's rules. What Python refuses throws.
#ifndef BATON_TEXT_JINJA_OPERATORS_H_
#define BATON_TEXT_JINJA_OPERATORS_H_

#include <cstdint>

#include "text/jinja/value.h"

namespace baton::text::jinja {

enum class Operator : uint8_t {
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
  kConcatenate,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
};

Value Apply(Operator op, const Value& left, const Value& right);

bool Equal(const Value& left, const Value& right);
bool Less(const Value& left, const Value& right);

// int() of a number.
Value Truncate(const Value& number);

// Null if the key is missing.
const Value* FindEntry(const Dict& entries, const Value& key);
void SetEntry(Dict& entries, const Value& key, Value value);
// Stable.
void SortByKey(Dict& entries, bool reverse = false);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_OPERATORS_H_
