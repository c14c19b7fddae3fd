// The filters, tests, methods and functions that templates may use.
#ifndef BATON_TEXT_JINJA_BUILTINS_H_
#define BATON_TEXT_JINJA_BUILTINS_H_

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace baton::text::jinja {

// A filter, test or method. A test returns a boolean.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

template <typename Table>
Builtin FindIn(const Table& table, std::string_view name) {
  for (const NamedBuiltin& entry : table) {
    if (entry.name == name) return entry.function;
  }
  return nullptr;
}

// Null if there is none of that name.
Builtin FindTextFilter(std::string_view name);
Builtin FindCollectionFilter(std::string_view name);
Builtin FindFilter(std::string_view name);  // Of either kind.
Builtin FindTest(std::string_view name);

// Both throw if there is none of that name.
Value CallFilter(std::string_view name, const Value& self,
                 const Arguments& arguments);
bool CallTest(std::string_view name, const Value& self,
              const Arguments& arguments);

// The method bound to `self`, if Python's type has one of that name. One that
// would change `self` is undefined, as in Jinja's immutable sandbox.
std::optional<Value> FindMethod(const Value& self, std::string_view name);

// range, dict, raise_exception or strftime_now; otherwise undefined.
Value FindGlobal(std::string_view name);
// What dict() makes of its arguments.
Dict MakeDict(const Arguments& arguments);

// Thrown by raise_exception(), whose message reaches the caller unchanged.
struct Raised {
  std::string message;
};

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_BUILTINS_H_
