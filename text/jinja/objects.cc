#include "text/jinja/objects.h"

#include <utility>

#include "text/error.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"

namespace baton::text::jinja {

Value Namespace::Attribute(std::string_view name) {
  Spend(entries.size() / 8);
  for (const auto& [key, value] : entries) {
    if (key.is_string() && key.text() == name) return value;
  }
  return {};
}

Loop::Loop(const Value& iterable, Condition condition)
    : Object(iterable.depth()),
      items_(Iterate(iterable)),
      condition_(std::move(condition)) {}

bool Loop::Has(size_t count) {
  while (passed_ < count && examined_ < items_.size()) {
    const Value item = items_[examined_++];
    if (!condition_ || condition_(item)) items_[passed_++] = item;
  }
  return passed_ >= count;
}

std::optional<Value> Loop::Advance() {
  if (!Has(index_ + 1)) return std::nullopt;
  return items_[index_++];
}

Value Loop::Attribute(std::string_view name) {
  if (name == "index") return Value::Integer(index_);
  if (name == "index0") return Value::Integer(index_ - 1);
  if (name == "first") return Value::Bool(index_ == 1);
  if (name == "last") return Value::Bool(!Has(index_ + 1));
  if (name == "previtem") return index_ > 1 ? items_[index_ - 2] : Value();
  if (name == "nextitem") return Has(index_ + 1) ? items_[index_] : Value();
  if (name == "depth") return Value::Integer(1);
  if (name == "depth0") return Value::Integer(0);
  if (name == "changed") Unsupported("loop.changed");
  if (name == "cycle") {
    return MakeFunction([turn = index_ - 1](const Arguments& arguments) {
      if (arguments.positional.empty()) Fail("loop.cycle needs values");
      return arguments.positional[turn % arguments.positional.size()];
    });
  }
  Has(items_.size());
  if (name == "length") return Value::Integer(passed_);
  if (name == "revindex") return Value::Integer(passed_ - index_ + 1);
  if (name == "revindex0") return Value::Integer(passed_ - index_);
  return {};
}

}  // namespace baton::text::jinja
