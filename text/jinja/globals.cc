// The functions that every template can call.
#include <algorithm>
#include <ctime>

#include "text/error.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/unicode.h"

namespace baton::text::jinja {
namespace {

// The limit of Jinja's sandbox.
constexpr size_t kMaxRange = 100'000;

Value Range(const Arguments& arguments) {
  const List given = arguments.Bind({"start", "stop", "step"}, 1);
  const size_t count = arguments.positional.size();
  const Int start = count > 1 ? given[0].integer() : 0;
  const Int stop = given[count > 1 ? 1 : 0].integer();
  const Int step = count > 2 ? given[2].integer() : 1;
  if (step == 0) Fail("a range's step cannot be zero");
  List items;
  for (Int i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (items.size() == kMaxRange) Fail("a range is over {} long", kMaxRange);
    items.push_back(Value::Integer(i));
  }
  return Value::Sequence(std::move(items), Value::Type::kRange);
}

Value RaiseException(const Arguments& arguments) {
  throw Raised{ToString(arguments.Bind({"message"}, 1)[0])};
}

Value StrftimeNow(const Arguments& arguments) {
  const std::string format = arguments.Bind({"format"}, 1)[0].text();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::string text(4096, '\0');
  Spend(text.size() / kBytesPerStep);
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &local));
  if (FindInvalidUtf8(text) != text.npos) Fail("a bad strftime_now format");
  return Value::String(text);
}

}  // namespace

Dict MakeDict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) Fail("expected at most 1 argument");
  Dict entries;
  for (const Value& source : arguments.positional) {
    if (source.is(Value::Type::kDict)) {
      entries = source.entries();
      Spend(entries.size());
      continue;
    }
    for (const Value& item : Iterate(source)) {
      const List pair = Iterate(item);
      if (pair.size() != 2) Fail("expected pairs of a key and a value");
      SetEntry(entries, pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) {
    SetEntry(entries, Value::String(name), value);
  }
  return entries;
}

Value FindGlobal(std::string_view name) {
  if (name == "range") return MakeFunction(Range);
  if (name == "raise_exception") return MakeFunction(RaiseException);
  if (name == "strftime_now") return MakeFunction(StrftimeNow);
  if (name == "dict") {
    return MakeFunction([](const Arguments& arguments) {
      return Value::Mapping(MakeDict(arguments));
    });
  }
  if (name == "cycler" || name == "joiner" || name == "lipsum") {
    Unsupported("{}()", name);
  }
  return Value::Undefined(fmt::format("'{}' is undefined", name));
}

}  // namespace baton::text::jinja
