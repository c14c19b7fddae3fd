// Reasoning about the parts of one JSON Schema, as its author wrote them.
#ifndef BATON_TEXT_GRAMMAR_SCHEMA_LOGIC_H_
#define BATON_TEXT_GRAMMAR_SCHEMA_LOGIC_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "common/json.h"

namespace baton::text {

// The keywords of `schema` that restrict its values, other than `but`.
OrderedJson AssertionsOf(const OrderedJson& schema, std::string_view but = {});

// Whether `value` has one of the types of `schema`, if that names any.
bool HasType(const OrderedJson& value, const OrderedJson& schema);

// Whether the objects that are made for `schema` have only the keys it names,
// which is so if it names any.
bool IsClosed(const OrderedJson& schema);

// Failures are thrown, as Errors.
class SchemaLogic {
 public:
  // `root` must outlive it.
  explicit SchemaLogic(const OrderedJson& root) : root_(root) {}

  const OrderedJson& Target(const std::string& reference) const;

  // One schema that asks for all that both do.
  OrderedJson Merge(const OrderedJson& a, const OrderedJson& b, int depth = 0);

  // `schema`, merged with all that its $ref leads to.
  OrderedJson Resolve(OrderedJson schema);

  // Whether what is made for `made[i]` surely fits none of `parts` but its own.
  bool AreApart(std::span<const OrderedJson> made,
                std::span<const OrderedJson> parts);

  // References can make a short schema's work grow exponentially, so all work
  // is counted, and fails past a bound.
  void Spend(size_t work);
  bool exhausted() const;

 private:
  bool Excludes(const OrderedJson& made, const OrderedJson& other, int depth);

  const OrderedJson& root_;
  size_t work_ = 0;
};

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_SCHEMA_LOGIC_H_
