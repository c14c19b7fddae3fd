// Filters on strings, numbers and single values.
#include <cmath>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "text/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace baton::text::jinja {
namespace {

using enum Value::Type;

template <std::string (*Transform)(std::string_view)>
Value OnText(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return Value::String(Transform(ToString(self)), self.is_markup());
}

std::string Unchanged(std::string_view text) { return std::string(text); }

std::string Title(std::string_view text) {
  return CapitalizeWords(text, [](char32_t c) {
    return IsSpace(c) ||
           std::u32string_view(U"-({[<").find(c) != std::string::npos;
  });
}

Value Safe(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return Value::String(ToString(self), /*markup=*/true);
}

Value Escape(const Value& self, const Arguments& arguments) {
  return self.is_markup()
             ? self
             : Safe(Value::String(EscapeHtml(ToString(self))), arguments);
}

Value Trim(const Value& self, const Arguments& arguments) {
  return Value::String(
      Strip(ToString(self), arguments.Bind({"chars"})[0], true, true),
      self.is_markup());
}

Value ReplaceText(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"old", "new", "count"}, 2);
  return Value::String(Replace(ToString(self), ToString(given[0]),
                               ToString(given[1]),
                               given[2].is_given() ? given[2].index() : -1));
}

// A string, or a number of spaces.
std::string Indentation(const Value& width) {
  return width.is_string()
             ? width.text()
             : Apply(Operator::kMultiply, Value::String(" "), width).text();
}

Value Indent(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"width", "first", "blank"});
  const std::string indent =
      given[0].is_given() ? Indentation(given[0]) : "    ";
  std::string result = given[1].IsTrue() ? indent : "";
  bool first = true;
  for (const Value& line : SplitLines(self.text() + "\n", false)) {
    if (!std::exchange(first, false)) {
      result += '\n';
      if (line.IsTrue() || given[2].IsTrue()) Append(indent, result);
    }
    Append(line.text(), result);
  }
  return Value::String(result, self.is_markup());
}

Value Format(const Value& self, const Arguments& arguments) {
  if (!arguments.named.empty()) Unsupported("format with named arguments");
  return Value::String(FormatPercent(
      ToString(self), Value::Sequence(arguments.positional, kTuple)));
}

// transformers' own, which unlike Jinja's escapes no HTML and sorts no keys.
Value Json(const Value& self, const Arguments& arguments) {
  const List given =
      arguments.Bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = given[0].IsTrue(),
                  .sort_keys = given[3].IsTrue()};
  if (given[1].is_given()) {
    style.indent = Indentation(given[1]);
    style.item_separator = ",";
  }
  if (given[2].is_given()) {
    const List& separators = given[2].items();
    if (separators.size() != 2) Fail("tojson needs two separators");
    style.item_separator = separators[0].text();
    style.key_separator = separators[1].text();
  }
  return Value::String(ToJson(self, style));
}

Value Default(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"default_value", "boolean"});
  if (!self.is_undefined() && (self.IsTrue() || !given[1].IsTrue()))
    return self;
  const bool omitted = given[0].is_undefined() && arguments.positional.empty();
  return omitted ? Value::String("") : given[0];
}

// The number that `self` is or spells, or else undefined.
Value ReadNumber(const Value& self) {
  if (self.is_undefined()) self.Mismatch("a number");
  if (!self.is_string()) return self.is_number() ? self : Value();
  const std::string text(Strip(self.text(), {}, true, true));
  if (int64_t whole = 0; absl::SimpleAtoi(text, &whole)) {
    return Value::Integer(whole);
  }
  double number = 0;
  return text.find_first_of("xX") == text.npos &&
                 absl::SimpleAtod(text, &number)
             ? Value::Float(number)
             : Value();
}

Value ToInteger(const Value& self, const Arguments& arguments) {
  const Value fallback = arguments.Bind({"default"})[0];
  const Value number = ReadNumber(self);
  if (number.is_number() && std::isfinite(number.number())) {
    return Truncate(number);
  }
  return fallback.is_undefined() ? Value::Integer(0) : fallback;
}

Value ToFloat(const Value& self, const Arguments& arguments) {
  const Value fallback = arguments.Bind({"default"})[0];
  const Value number = ReadNumber(self);
  if (number.is_number()) return Value::Float(number.number());
  return fallback.is_undefined() ? Value::Float(0) : fallback;
}

Value Abs(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  if (!self.is_integral()) return Value::Float(std::abs(self.number()));
  return Value::Integer(self.integer() < 0 ? -self.integer() : self.integer());
}

Value Round(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"precision", "method"});
  const int64_t digits = given[0].is_given() ? given[0].index() : 0;
  if (digits < 0 || digits > 300) Unsupported("rounding to {} digits", digits);
  const std::string method = given[1].is_given() ? given[1].text() : "common";
  if (method == "common") {
    if (self.is_integral()) return Truncate(self);
    // Through decimal, which rounds the exact value as Python does.
    return Value::Float(std::strtod(
        fmt::format("{:.{}f}", self.number(), digits).c_str(), nullptr));
  }
  if (method != "ceil" && method != "floor") Fail("unknown rounding method");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double scaled = self.number() * scale;
  const double whole =
      method == "ceil" ? std::ceil(scaled) : std::floor(scaled);
  return Value::Float((whole + 0.0) / scale);  // Adding turns -0 into 0.
}

constexpr NamedBuiltin kFilters[] = {
    {"abs", Abs},
    {"capitalize", OnText<Capitalize>},
    {"d", Default},
    {"default", Default},
    {"e", Escape},
    {"escape", Escape},
    {"float", ToFloat},
    {"format", Format},
    {"indent", Indent},
    {"int", ToInteger},
    {"lower", OnText<Lower>},
    {"replace", ReplaceText},
    {"round", Round},
    {"safe", Safe},
    {"string", OnText<Unchanged>},
    {"title", OnText<Title>},
    {"tojson", Json},
    {"trim", Trim},
    {"upper", OnText<Upper>},
};

}  // namespace

Builtin FindTextFilter(std::string_view name) { return FindIn(kFilters, name); }

Builtin FindFilter(std::string_view name) {
  const Builtin filter = FindTextFilter(name);
  return filter != nullptr ? filter : FindCollectionFilter(name);
}

Value CallFilter(std::string_view name, const Value& self,
                 const Arguments& arguments) {
  const Builtin filter = FindFilter(name);
  if (filter == nullptr) Unsupported("the filter '{}'", name);
  return filter(self, arguments);
}

}  // namespace baton::text::jinja
