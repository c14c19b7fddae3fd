// Values as text, spelled as Python spells them.
#ifndef BATON_TEXT_JINJA_PRINTING_H_
#define BATON_TEXT_JINJA_PRINTING_H_

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace baton::text::jinja {

// str() and repr(). They throw where Python would print an address.
std::string ToString(const Value& value);
std::string Repr(const Value& value);

// The options of json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};
std::string ToJson(const Value& value, const JsonStyle& style);

// `format % values`, with %s, %r, %d, %i and %f.
std::string FormatPercent(std::string_view format, const Value& values);
// str.format(), with {}, {0} and {name}.
std::string FormatBraces(std::string_view format, const Arguments& arguments);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_PRINTING_H_
