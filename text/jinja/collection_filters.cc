// Filters on lists and mappings.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "text/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace baton::text::jinja {
namespace {

using enum Value::Type;

Value Generator(List items) {
  return Value::Sequence(std::move(items), kGenerator);
}

// Follows a path such as "function.name" or "parts.0", if one is given.
Value Follow(Value item, const Value& path, const Value& fallback = {}) {
  if (!path.is_given()) return item;
  for (const Value& part : Split(ToString(path), Value::String("."), -1)) {
    uint32_t index = 0;
    item = GetItem(item, absl::SimpleAtoi(part.text(), &index)
                             ? Value::Integer(index)
                             : part);
    if (item.is_undefined() && fallback.is_given()) item = fallback;
  }
  return item;
}

// Pairs each item with the key that it is compared by.
Dict Keyed(const List& items, const Value& case_sensitive, const Value& path) {
  Dict keyed;
  for (const Value& item : items) {
    Value key = Follow(item, path);
    if (key.is_string() && !case_sensitive.IsTrue()) {
      key = Value::String(Lower(key.text()));
    }
    keyed.emplace_back(std::move(key), item);
  }
  return keyed;
}

Value Sorted(Dict keyed, const Value& reverse) {
  SortByKey(keyed, reverse.IsTrue());
  List items;
  for (auto& [key, item] : keyed) items.push_back(std::move(item));
  return Value::Sequence(std::move(items));
}

Value Sort(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"reverse", "case_sensitive", "attribute"});
  if (ToString(given[2]).find(',') != std::string::npos) {
    Unsupported("sorting by several attributes");
  }
  Dict keyed = Keyed(Iterate(self), given[1], given[2]);
  // As lists, keys that are equal need not be comparable.
  for (auto& [key, item] : keyed) key = Value::Sequence({key});
  return Sorted(std::move(keyed), given[0]);
}

Value DictSort(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"case_sensitive", "by", "reverse"});
  const std::string by = given[1].is_given() ? given[1].text() : "key";
  if (by != "key" && by != "value") Fail("dictsort sorts by 'key' or 'value'");
  return Sorted(Keyed(Pairs(self.entries()), given[0],
                      Value::Integer(by == "key" ? 0 : 1)),
                given[2]);
}

Value Unique(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"case_sensitive", "attribute"});
  Dict seen;
  List items;
  for (const auto& [key, item] : Keyed(Iterate(self), given[0], given[1])) {
    SetEntry(seen, key, {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return Generator(std::move(items));
}

Value NoItem() { return Value::Undefined("the sequence is empty"); }

template <bool Largest>
Value Extreme(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"case_sensitive", "attribute"});
  const Dict keyed = Keyed(Iterate(self), given[0], given[1]);
  const auto best = std::min_element(
      keyed.begin(), keyed.end(), [](const auto& a, const auto& b) {
        return Largest ? Less(b.first, a.first) : Less(a.first, b.first);
      });
  return best == keyed.end() ? NoItem() : best->second;
}

Value Sum(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"attribute", "start"});
  Value total = given[1].is_given() ? given[1] : Value::Integer(0);
  for (const Value& item : Iterate(self)) {
    total = Apply(Operator::kAdd, total, Follow(item, given[0]));
  }
  return total;
}

Value Join(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"d", "attribute"});
  const std::string separator = ToString(given[0]);
  std::string result;
  bool first = true;
  for (const Value& item : Iterate(self)) {
    if (!std::exchange(first, false)) Append(separator, result);
    Append(ToString(Follow(item, given[1])), result);
  }
  return Value::String(result);
}

Value First(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  if (self.has_indices()) return GetItem(self, Value::Integer(0));
  const List items = self.has_items() ? self.TakeItems(1) : Iterate(self);
  return items.empty() ? NoItem() : items.front();
}

Value Last(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  if (self.has_indices()) return GetItem(self, Value::Integer(-1));
  return Length(self) == 0 ? NoItem() : Iterate(self).back();
}

Value Count(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return Value::Integer(Length(self));
}

Value ToList(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return Value::Sequence(Iterate(self));
}

Value Items(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return Generator(self.is_undefined() ? List() : Pairs(self.entries()));
}

Value Reverse(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  if (self.is_string()) {
    return Slice(self, Value::None(), Value::None(), Value::Integer(-1));
  }
  List items = Iterate(self);
  std::reverse(items.begin(), items.end());
  return Value::Sequence(std::move(items),
                         self.is(kGenerator) ? kList : kGenerator);
}

// Removes and returns the first positional argument.
Value Shift(Arguments& arguments, const char* what) {
  if (arguments.positional.empty()) Fail("missing the name of {}", what);
  Value first = std::move(arguments.positional.front());
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

Value Map(const Value& self, const Arguments& arguments) {
  if (!self.IsTrue()) return Generator({});
  List items = Iterate(self);
  if (arguments.positional.empty()) {
    const List given = arguments.Bind({"attribute", "default"}, 1);
    for (Value& item : items) item = Follow(item, given[0], given[1]);
  } else {
    Arguments rest = arguments;
    const std::string filter = Shift(rest, "a filter").text();
    // map('map', 'map', ...) on a string would recurse without limit.
    if (rest.positional.size() > 16) Fail("map has too many arguments");
    for (Value& item : items) item = CallFilter(filter, item, rest);
  }
  return Generator(std::move(items));
}

template <bool Keep, bool ByAttribute>
Value Select(const Value& self, const Arguments& arguments) {
  if (!self.IsTrue()) return Generator({});
  Arguments rest = arguments;
  const Value path = ByAttribute ? Shift(rest, "an attribute") : Value();
  const Value test = rest.positional.empty() ? Value() : Shift(rest, "a test");
  List items;
  for (const Value& item : Iterate(self)) {
    const Value subject = Follow(item, path);
    const bool passes = test.is_given() ? CallTest(test.text(), subject, rest)
                                        : subject.IsTrue();
    if (passes == Keep) items.push_back(item);
  }
  return Generator(std::move(items));
}

constexpr NamedBuiltin kFilters[] = {
    {"count", Count},
    {"dictsort", DictSort},
    {"first", First},
    {"items", Items},
    {"join", Join},
    {"last", Last},
    {"length", Count},
    {"list", ToList},
    {"map", Map},
    {"max", Extreme<true>},
    {"min", Extreme<false>},
    {"reject", Select<false, false>},
    {"rejectattr", Select<false, true>},
    {"reverse", Reverse},
    {"select", Select<true, false>},
    {"selectattr", Select<true, true>},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
};

}  // namespace

Builtin FindCollectionFilter(std::string_view name) {
  return FindIn(kFilters, name);
}

}  // namespace baton::text::jinja
