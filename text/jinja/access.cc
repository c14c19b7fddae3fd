#include "text/jinja/access.h"

#include <algorithm>

#include "text/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace baton::text::jinja {
namespace {

using enum Value::Type;

Value Missing(const Value& value, const Value& key) {
  if (!key.is_string()) {
    return Value::Undefined(
        fmt::format("{} has no element {}", value.TypeName(),
                    key.is_number() ? Repr(key) : key.TypeName()));
  }
  const std::string_view name = key.text();
  return Value::Undefined(fmt::format("{} has no attribute '{}'",
                                      value.TypeName(),
                                      name.substr(0, ByteOffset(name, 80))));
}

std::optional<Value> FindAttribute(const Value& value, const Value& name) {
  if (value.is_undefined()) value.Mismatch("a value");
  if (!name.is_string()) return std::nullopt;
  if (!value.is(kObject)) return FindMethod(value, name.text());
  Value attribute = value.object().Attribute(name.text());
  if (attribute.is_undefined()) return std::nullopt;
  return attribute;
}

Value Substring(const Value& value, int64_t start, int64_t count) {
  std::string_view text = value.text();
  text.remove_prefix(ByteOffset(text, start));
  return Value::String(text.substr(0, ByteOffset(text, count)),
                       value.is_markup());
}

std::optional<Value> FindItem(const Value& value, const Value& key) {
  if (value.is(kDict) && !key.is(kList) && !key.is(kDict)) {
    if (const Value* entry = FindEntry(value.entries(), key)) return *entry;
  } else if (value.has_indices() && key.is_integral()) {
    const auto size = static_cast<int64_t>(Length(value));
    const int64_t index = key.index() + (key.index() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return value.is_string() ? Substring(value, index, 1)
                               : value.items()[index];
    }
  }
  return std::nullopt;
}

}  // namespace

Value GetAttribute(const Value& value, const Value& name) {
  if (auto attribute = FindAttribute(value, name)) return *attribute;
  if (auto item = FindItem(value, name)) return *item;
  return Missing(value, name);
}

Value GetItem(const Value& value, const Value& key) {
  if (auto item = FindItem(value, key)) return *item;
  if (auto attribute = FindAttribute(value, key)) return *attribute;
  return Missing(value, key);
}

Value Slice(const Value& value, const Value& start, const Value& stop,
            const Value& step) {
  if (!value.has_indices()) value.Mismatch("a list or a string to slice");
  const auto size = static_cast<int64_t>(Length(value));
  const int64_t stride = step.is(kNone) ? 1 : step.index();
  if (stride == 0) Fail("a slice's step cannot be zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (given.is(kNone)) return fallback;
    const int64_t index = given.index();
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const int64_t begin = bound(start, stride > 0 ? low : high);
  const int64_t end = bound(stop, stride > 0 ? high : low);
  if (value.is_string() && stride == 1) {
    return Substring(value, begin, end - begin);
  }
  const auto for_each_index = [&](auto visit) {
    for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) {
      visit(i);
    }
  };
  if (value.is_string()) {
    const std::string& text = value.text();
    Spend(text.size() / 8);
    std::u32string chars;
    for (size_t at = 0; at < text.size();) chars += NextChar(text, at);
    std::string result;
    for_each_index([&](int64_t i) { AppendChar(chars[i], result); });
    return Value::String(result, value.is_markup());
  }
  List items;
  for_each_index([&](int64_t i) { items.push_back(value.items()[i]); });
  return Value::Sequence(std::move(items), value.type());
}

bool IsIterable(const Value& value) {
  return value.is_undefined() || value.is_string() || value.has_items() ||
         value.is(kDict);
}

List Iterate(const Value& value) {
  if (!IsIterable(value)) value.Mismatch("something to iterate over");
  if (value.has_items()) return value.TakeItems();
  List items;
  if (value.is(kDict)) {
    Spend(value.entries().size());
    for (const auto& [key, member] : value.entries()) items.push_back(key);
  } else if (value.is_string()) {
    CheckSize(Length(value) * sizeof(Value));
    for (std::string_view text = value.text(); !text.empty();) {
      const size_t size = ByteOffset(text, 1);
      items.push_back(Value::String(text.substr(0, size)));
      text.remove_prefix(size);
    }
  }
  return items;
}

List Pairs(const Dict& entries) {
  List pairs;
  for (const auto& [key, value] : entries) {
    pairs.push_back(Value::Sequence({key, value}, kTuple));
  }
  return pairs;
}

size_t Length(const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.is_string()) {
    const std::string& text = value.text();
    Spend(text.size() / 64);
    return CountChars(text);
  }
  if (value.is(kDict)) return value.entries().size();
  if (!value.has_items() || value.is(kGenerator)) {
    value.Mismatch("something with a length");
  }
  return value.items().size();
}

}  // namespace baton::text::jinja
