// The objects that change while a template runs: namespaces and loops.
#ifndef BATON_TEXT_JINJA_OBJECTS_H_
#define BATON_TEXT_JINJA_OBJECTS_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace baton::text::jinja {

// It may come to hold itself, so whoever makes one must clear it in the end.
class Namespace : public Object {
 public:
  std::string_view TypeName() const override { return "namespace"; }
  Value Attribute(std::string_view name) override;

  Dict entries;
};

// Steps through a for loop's items, and is its `loop` variable.
class Loop : public Object {
 public:
  using Condition = std::function<bool(const Value& item)>;

  // `condition`, if any, is asked as late as possible: as in Jinja, it sees
  // what the loop's body has done so far.
  Loop(const Value& iterable, Condition condition);

  std::string_view TypeName() const override { return "loop"; }
  Value Attribute(std::string_view name) override;

  // Moves to the next item, if there is one.
  std::optional<Value> Advance();
  // Forgets the condition, which `loop` may outlive.
  void Close() { condition_ = nullptr; }

 private:
  // Whether that many items pass the condition.
  bool Has(size_t count);

  List items_;  // Those that passed come first.
  size_t passed_ = 0;
  size_t examined_ = 0;
  size_t index_ = 0;  // Of the current item, from 1.
  Condition condition_;
};

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_OBJECTS_H_
