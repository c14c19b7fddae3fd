// What Jinja calls tests: `value is name`.
#include "text/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace baton::text::jinja {
namespace {

using enum Operator;
using enum Value::Type;

template <auto Predicate>
Value Unary(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return Value::Bool(std::invoke(Predicate, self));
}

template <Operator Op>
Value Binary(const Value& self, const Arguments& arguments) {
  return Apply(Op, self, arguments.Bind({"other"}, 1)[0]);
}

template <Value::Type Type>
bool Is(const Value& self) {
  return self.is(Type);
}

template <bool Truth>
bool IsExactly(const Value& self) {
  return self.is(kBool) && self.IsTrue() == Truth;
}

bool HasRemainder(const Value& self, const Value& divisor, int remainder) {
  return Equal(Apply(kModulo, self, divisor), Value::Integer(remainder));
}

template <int Remainder>
bool HasParity(const Value& self) {
  return HasRemainder(self, Value::Integer(2), Remainder);
}

bool IsDefined(const Value& self) { return !self.is_undefined(); }

// Jinja's undefined object passes for both of these.
bool IsCallable(const Value& self) {
  return self.is_undefined() ||
         (self.is(kObject) && self.object().IsCallable());
}

bool IsSequence(const Value& self) {
  return self.is_undefined() || self.has_indices() || self.is(kDict);
}

bool IsLowerCase(const Value& self) { return IsLower(ToString(self)); }
bool IsUpperCase(const Value& self) { return IsUpper(ToString(self)); }

Value DivisibleBy(const Value& self, const Arguments& arguments) {
  return Value::Bool(HasRemainder(self, arguments.Bind({"num"}, 1)[0], 0));
}

Value SameAs(const Value& self, const Arguments& arguments) {
  return Value::Bool(self.IsSameAs(arguments.Bind({"other"}, 1)[0]));
}

constexpr NamedBuiltin kTests[] = {
    {"defined", Unary<IsDefined>},
    {"undefined", Unary<Is<kUndefined>>},
    {"none", Unary<Is<kNone>>},
    {"string", Unary<Is<kString>>},
    {"mapping", Unary<Is<kDict>>},
    {"boolean", Unary<Is<kBool>>},
    {"integer", Unary<Is<kInt>>},
    {"float", Unary<Is<kFloat>>},
    {"number", Unary<&Value::is_number>},
    {"escaped", Unary<&Value::is_markup>},
    {"true", Unary<IsExactly<true>>},
    {"false", Unary<IsExactly<false>>},
    {"iterable", Unary<IsIterable>},
    {"sequence", Unary<IsSequence>},
    {"callable", Unary<IsCallable>},
    {"lower", Unary<IsLowerCase>},
    {"upper", Unary<IsUpperCase>},
    {"even", Unary<HasParity<0>>},
    {"odd", Unary<HasParity<1>>},
    {"divisibleby", DivisibleBy},
    {"sameas", SameAs},
    {"in", Binary<kIn>},
    {"==", Binary<kEqual>},
    {"eq", Binary<kEqual>},
    {"equalto", Binary<kEqual>},
    {"!=", Binary<kNotEqual>},
    {"ne", Binary<kNotEqual>},
    {"<", Binary<kLess>},
    {"lt", Binary<kLess>},
    {"lessthan", Binary<kLess>},
    {"<=", Binary<kLessOrEqual>},
    {"le", Binary<kLessOrEqual>},
    {">", Binary<kGreater>},
    {"gt", Binary<kGreater>},
    {"greaterthan", Binary<kGreater>},
    {">=", Binary<kGreaterOrEqual>},
    {"ge", Binary<kGreaterOrEqual>},
};

}  // namespace

Builtin FindTest(std::string_view name) { return FindIn(kTests, name); }

bool CallTest(std::string_view name, const Value& self,
              const Arguments& arguments) {
  const Builtin test = FindTest(name);
  if (test == nullptr) Unsupported("the test '{}'", name);
  return test(self, arguments).IsTrue();
}

}  // namespace baton::text::jinja
