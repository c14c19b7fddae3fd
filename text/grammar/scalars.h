// The part of ReduceSchema that concerns strings and numbers.
#ifndef BATON_TEXT_GRAMMAR_SCALARS_H_
#define BATON_TEXT_GRAMMAR_SCALARS_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "common/json.h"
#include "text/grammar/schema.h"

namespace baton::text {

// Each takes `schema` to have its type. Failures are thrown, as Errors.
OrderedJson ReduceString(const OrderedJson& schema, Terms& terms);
OrderedJson ReduceNumber(const OrderedJson& schema, const Terms& terms);
OrderedJson ReduceInteger(const OrderedJson& schema, Terms& terms);

// The value of a keyword such as maxItems. A huge upper one is narrowed.
std::optional<int64_t> Count(const OrderedJson& schema, std::string_view word);

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_SCALARS_H_
