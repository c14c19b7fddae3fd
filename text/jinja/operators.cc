#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <list>

#include "text/error.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace baton::text::jinja {
namespace {

using enum Operator;
using enum Value::Type;

[[noreturn]] void CannotCombine(const char* verb, const Value& left,
                                const Value& right) {
  if (left.is_undefined()) left.Mismatch("a value");
  if (right.is_undefined()) right.Mismatch("a value");
  Fail("cannot {} {} and {}", verb, left.TypeName(), right.TypeName());
}

bool AreLikeSequences(const Value& left, const Value& right) {
  return left.type() == right.type() && (left.is(kList) || left.is(kTuple));
}

std::partial_ordering Order(const Value& left, const Value& right) {
  Spend(1);
  if (left.is_integral() && right.is_integral()) {
    return left.integer() <=> right.integer();
  }
  if (left.is_number() && right.is_number()) {
    return left.number() <=> right.number();
  }
  if (left.is_string() && right.is_string())
    return left.text() <=> right.text();
  if (!AreLikeSequences(left, right)) CannotCombine("compare", left, right);
  const List& a = left.items();
  const List& b = right.items();
  const auto [x, y] = std::ranges::mismatch(a, b, Equal);
  return x == a.end() || y == b.end() ? a.size() <=> b.size() : Order(*x, *y);
}

bool Contains(const Value& container, const Value& item) {
  if (container.is_string()) {
    return Find(container.text(), item.text()) != std::string::npos;
  }
  if (container.is(kDict))
    return FindEntry(container.entries(), item) != nullptr;
  return std::ranges::any_of(Iterate(container), [&](const Value& member) {
    return Equal(member, item);
  });
}

// Takes a result's estimate, and throws unless it is safely within an Int.
void CheckMagnitude(double estimate) {
  if (!(std::abs(estimate) < 1e30)) Unsupported("an integer beyond 1e30");
}

double FloatArithmetic(Operator op, double a, double b) {
  if (op == kAdd) return a + b;
  if (op == kSubtract) return a - b;
  if (op == kMultiply) return a * b;
  if (op == kPower ? a == 0 && b < 0 : b == 0) Fail("division by zero");
  if (op == kPower) return std::pow(a, b);
  if (op == kDivide) return a / b;
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == kModulo ? std::copysign(remainder, b)
                       : std::round((a - remainder) / b);
}

Int IntegerArithmetic(Operator op, Int a, Int b) {
  if (op == kAdd) return a + b;
  if (op == kSubtract) return a - b;
  if (op == kMultiply) return a * b;
  if (op == kPower) {
    // Only 0, 1 and -1 survive a large exponent, and for them parity decides.
    Int power = 1;
    for (Int i = std::min(b, 128 + b % 2); i > 0; --i) power *= a;
    return power;
  }
  const bool round_down = a % b != 0 && (a < 0) != (b < 0);
  const Int quotient = a / b - (round_down ? 1 : 0);
  return op == kFloorDivide ? quotient : a - quotient * b;
}

Value Arithmetic(Operator op, const Value& left, const Value& right) {
  const double estimate = FloatArithmetic(op, left.number(), right.number());
  if (!left.is_integral() || !right.is_integral() || op == kDivide ||
      (op == kPower && right.integer() < 0)) {
    return Value::Float(estimate);
  }
  CheckMagnitude(estimate);
  return Value::Integer(IntegerArithmetic(op, left.integer(), right.integer()));
}

Value Add(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) {
    if (!left.is_markup() && !right.is_markup()) {
      return Value::String(left.text() + right.text());
    }
    const auto escaped = [](const Value& value) {
      return value.is_markup() ? value.text() : EscapeHtml(value.text());
    };
    return Value::String(escaped(left) + escaped(right), /*markup=*/true);
  }
  if (!AreLikeSequences(left, right)) CannotCombine("add", left, right);
  List items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::Sequence(std::move(items), left.type());
}

Value Repeat(const Value& value, const Value& times) {
  const size_t count = std::max<int64_t>(times.index(), 0);
  if (value.is_string()) {
    const std::string& text = value.text();
    CheckSize(count * text.size());
    Spend(text.empty() ? 0 : count / 16);
    std::string result;
    while (result.size() < count * text.size()) result += text;
    return Value::String(result, value.is_markup());
  }
  if (!AreLikeSequences(value, value)) CannotCombine("multiply", value, times);
  const List& items = value.items();
  CheckSize(count * items.size() * sizeof(Value));
  List result;
  while (result.size() < count * items.size()) {
    result.insert(result.end(), items.begin(), items.end());
  }
  return Value::Sequence(std::move(result), value.type());
}

}  // namespace

Value Apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case kEqual:
    case kNotEqual:
      return Value::Bool(Equal(left, right) == (op == kEqual));
    case kLess:
      return Value::Bool(std::is_lt(Order(left, right)));
    case kLessOrEqual:
      return Value::Bool(std::is_lteq(Order(left, right)));
    case kGreater:
      return Value::Bool(std::is_gt(Order(left, right)));
    case kGreaterOrEqual:
      return Value::Bool(std::is_gteq(Order(left, right)));
    case kIn:
    case kNotIn:
      return Value::Bool(Contains(right, left) == (op == kIn));
    case kConcatenate:
      return Value::String(ToString(left) + ToString(right));
    default:
      break;
  }
  if (left.is_number() && right.is_number()) return Arithmetic(op, left, right);
  if (op == kAdd) return Add(left, right);
  if (op == kMultiply) {
    return left.is_number() ? Repeat(right, left) : Repeat(left, right);
  }
  if (op == kModulo && left.is_string()) {
    return Value::String(FormatPercent(left.text(), right));
  }
  CannotCombine("do arithmetic on", left, right);
}

bool Equal(const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) {
    return std::is_eq(Order(left, right));
  }
  Spend(1);
  if (left.type() != right.type()) return false;
  if (!left.is_given() || left.IsSameAs(right)) return true;
  if (left.is_string()) return left.text() == right.text();
  if (left.is(kDict)) {
    return left.entries().size() == right.entries().size() &&
           std::ranges::all_of(left.entries(), [&](const auto& entry) {
             const Value* other = FindEntry(right.entries(), entry.first);
             return other != nullptr && Equal(entry.second, *other);
           });
  }
  return left.has_items() && !left.is(kGenerator) &&
         std::ranges::equal(left.items(), right.items(), Equal);
}

bool Less(const Value& left, const Value& right) {
  return std::is_lt(Order(left, right));
}

Value Truncate(const Value& number) {
  if (number.is_integral()) return Value::Integer(number.integer());
  CheckMagnitude(number.number());
  return Value::Integer(static_cast<Int>(number.number()));
}

const Value* FindEntry(const Dict& entries, const Value& key) {
  if (key.is(kList) || key.is(kDict)) key.Mismatch("a key");
  for (const auto& [name, value] : entries) {
    if (Equal(name, key)) return &value;
  }
  return nullptr;
}

void SetEntry(Dict& entries, const Value& key, Value value) {
  if (const Value* slot = FindEntry(entries, key)) {
    *const_cast<Value*>(slot) = std::move(value);
  } else {
    entries.emplace_back(key, std::move(value));
  }
}

void SortByKey(Dict& entries, bool reverse) {
  // A list's sort is stable, and safe with keys that have no order (NaN).
  std::list sorted(entries.begin(), entries.end());
  sorted.sort([reverse](const auto& a, const auto& b) {
    return reverse ? Less(b.first, a.first) : Less(a.first, b.first);
  });
  entries.assign(sorted.begin(), sorted.end());
}

}  // namespace baton::text::jinja
