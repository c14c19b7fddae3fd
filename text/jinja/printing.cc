#include "text/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/marks.h"
#include "text/unicode.h"

namespace baton::text::jinja {
namespace {

using enum Value::Type;

std::string FloatRepr(double number) {
  if (std::isnan(number)) return "nan";
  // fmt picks the same digits and the same notation as Python.
  std::string text = fmt::format("{}", number);
  if (text.find_first_not_of("-0123456789") == text.npos) text += ".0";
  return text;
}

// Appends the escape that Python and JSON share for `c`, if there is one.
bool AppendCommonEscape(char32_t c, char quote, std::string& text) {
  const size_t control = std::u32string_view(U"\n\r\t").find(c);
  if (control == std::string::npos && c != '\\' &&
      c != static_cast<char32_t>(quote)) {
    return false;
  }
  text += '\\';
  text += control < 3 ? "nrt"[control] : static_cast<char>(c);
  return true;
}

bool IsPrintable(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return c == ' ' || IsMark(c) ||
         (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string StringRepr(std::string_view text) {
  Spend(text.size() / 16);
  const bool has_single = text.find('\'') != text.npos;
  const char quote = has_single && text.find('"') == text.npos ? '"' : '\'';
  std::string result(1, quote);
  for (size_t offset = 0; offset < text.size();) {
    const uint32_t c = NextChar(text, offset);
    if (AppendCommonEscape(c, quote, result)) continue;
    if (IsPrintable(c)) {
      AppendChar(c, result);
    } else {
      Append(c < 0x100     ? fmt::format("\\x{:02x}", c)
             : c < 0x10000 ? fmt::format("\\u{:04x}", c)
                           : fmt::format("\\U{:08x}", c),
             result);
    }
  }
  return result + quote;
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  std::string Run(const Value& value) {
    Write(value, 0);
    return std::move(text_);
  }

 private:
  static std::string Scalar(const Value& value) {
    if (value.is(kNone)) return "null";
    if (value.is(kBool)) return value.IsTrue() ? "true" : "false";
    if (!value.is_number()) value.Mismatch("a value that JSON can hold");
    const double number = value.number();
    if (std::isnan(number)) return "NaN";
    if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
    return Repr(value);
  }

  void Write(const Value& value, int level) {
    if (value.is_string()) {
      WriteString(value.text());
    } else if (value.is(kList) || value.is(kTuple)) {
      const List& items = value.items();
      WriteMembers("[]", items.size(), level,
                   [&](size_t i) { Write(items[i], level + 1); });
    } else if (value.is(kDict)) {
      WriteObject(value.entries(), level);
    } else {
      Append(Scalar(value), text_);
    }
  }

  void WriteObject(Dict entries, int level) {
    if (style_.sort_keys) SortByKey(entries);
    WriteMembers("{}", entries.size(), level, [&](size_t i) {
      const auto& [key, member] = entries[i];
      WriteString(key.is_string() ? key.text() : Scalar(key));
      Append(style_.key_separator, text_);
      Write(member, level + 1);
    });
  }

  template <typename Function>
  void WriteMembers(const char* brackets, size_t count, int level,
                    Function write_member) {
    text_ += brackets[0];
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) Append(style_.item_separator, text_);
      BreakLine(level + 1);
      write_member(i);
    }
    if (count > 0) BreakLine(level);
    text_ += brackets[1];
  }

  void BreakLine(int level) {
    if (!style_.indent) return;
    text_ += '\n';
    for (int i = 0; i < level; ++i) Append(*style_.indent, text_);
  }

  void WriteString(std::string_view text) {
    Spend(text.size() / 16);
    text_ += '"';
    for (size_t offset = 0; offset < text.size();) {
      const uint32_t c = NextChar(text, offset);
      if (AppendCommonEscape(c, '"', text_)) continue;
      if (c == '\b' || c == '\f') {
        text_ += c == '\b' ? "\\b" : "\\f";
      } else if (c >= 0x20 && (c < 0x7F || !style_.ensure_ascii || IsMark(c))) {
        AppendChar(c, text_);
      } else if (c < 0x10000) {
        Append(fmt::format("\\u{:04x}", c), text_);
      } else {
        Append(fmt::format("\\u{:x}\\u{:x}", 0xD7C0 + (c >> 10),
                           0xDC00 + (c & 0x3FF)),
               text_);
      }
    }
    Append("\"", text_);
  }

  const JsonStyle& style_;
  std::string text_;
};

// Reads up to three digits from the start of `text`.
int TakeNumber(std::string_view& text, int fallback) {
  if (text.empty() || text[0] < '0' || text[0] > '9') return fallback;
  const char* end = text.data() + std::min<size_t>(text.size(), 3);
  text.remove_prefix(std::from_chars(text.data(), end, fallback).ptr -
                     text.data());
  return fallback;
}

bool TakePrefix(std::string_view& text, char c) {
  if (!text.starts_with(c)) return false;
  text.remove_prefix(1);
  return true;
}

// Formats `value` by the conversion that starts `format`, after its '%'.
std::string Convert(std::string_view& format, const Value& value) {
  const bool left = TakePrefix(format, '-');
  const bool zeros = TakePrefix(format, '0');
  const size_t width = TakeNumber(format, 0);
  const int precision = TakePrefix(format, '.') ? TakeNumber(format, 0) : -1;
  std::string text;
  bool numeric = true;
  if (TakePrefix(format, 'f')) {
    text =
        fmt::format("{:.{}f}", value.number(), precision < 0 ? 6 : precision);
  } else if (precision >= 0) {
    Unsupported("a precision without %f");
  } else if (TakePrefix(format, 'd') || TakePrefix(format, 'i')) {
    text = Repr(Truncate(value));
  } else if (TakePrefix(format, 's')) {
    text = ToString(value);
    numeric = false;
  } else if (TakePrefix(format, 'r')) {
    text = Repr(value);
    numeric = false;
  } else {
    Unsupported("a conversion other than %s, %r, %d, %i or %f");
  }
  const size_t padding = width - std::min(width, CountChars(text));
  if (left) return text.append(padding, ' ');
  if (zeros && numeric)
    return text.insert(text[0] == '-' ? 1 : 0, padding, '0');
  return text.insert(0, padding, ' ');
}

const Value& FindField(std::string_view field, const Arguments& arguments,
                       size_t& next) {
  for (const auto& [name, value] : arguments.named) {
    if (name == field) return value;
  }
  const size_t index = field.empty() ? next++ : TakeNumber(field, 0);
  if (!field.empty()) Unsupported("the format field {{{}}}", field);
  if (index >= arguments.positional.size()) Fail("format() lacks an argument");
  return arguments.positional[index];
}

}  // namespace

std::string ToString(const Value& value) {
  if (value.is_undefined()) return "";
  return value.is_string() ? value.text() : Repr(value);
}

std::string Repr(const Value& value) {
  std::string members;
  const auto add = [&](const std::string& member) {
    if (!members.empty()) members += ", ";
    Append(member, members);
  };
  switch (value.type()) {
    case kUndefined:
      return "Undefined";
    case kNone:
      return "None";
    case kBool:
      return value.IsTrue() ? "True" : "False";
    case kInt:
      return fmt::format("{}", value.integer());
    case kFloat:
      return FloatRepr(value.number());
    case kString:
      members = StringRepr(value.text());
      return value.is_markup() ? "Markup(" + members + ")" : members;
    case kList:
    case kTuple:
      for (const Value& item : value.items()) add(Repr(item));
      if (value.is(kList)) return "[" + members + "]";
      return "(" + members + (value.items().size() == 1 ? ",)" : ")");
    case kDict:
      for (const auto& [key, member] : value.entries()) {
        add(Repr(key) + ": " + Repr(member));
      }
      return "{" + members + "}";
    default:
      Unsupported("printing a {}", value.TypeName());
  }
}

std::string ToJson(const Value& value, const JsonStyle& style) {
  return JsonWriter(style).Run(value);
}

std::string FormatPercent(std::string_view format, const Value& values) {
  const List operands = values.is(kTuple) ? values.items() : List{values};
  size_t next = 0;
  std::string result;
  for (size_t at; (at = format.find('%')) != format.npos;) {
    Append(format.substr(0, at), result);
    format.remove_prefix(at + 1);
    if (TakePrefix(format, '%')) {
      result += '%';
    } else if (next < operands.size()) {
      Append(Convert(format, operands[next++]), result);
    } else {
      Fail("not enough arguments for the format string");
    }
  }
  if (next < operands.size()) Fail("too many arguments for the format string");
  return result.append(format);
}

std::string FormatBraces(std::string_view format, const Arguments& arguments) {
  size_t next = 0;
  std::string result;
  for (size_t at; (at = format.find_first_of("{}")) != format.npos;) {
    const char brace = format[at];
    Append(format.substr(0, at), result);
    format.remove_prefix(at + 1);
    if (TakePrefix(format, brace)) {
      result += brace;
      continue;
    }
    const size_t end = format.find('}');
    if (brace == '}' || end == format.npos) Fail("unpaired brace in format()");
    Append(ToString(FindField(format.substr(0, end), arguments, next)), result);
    format.remove_prefix(end + 1);
  }
  return result.append(format);
}

}  // namespace baton::text::jinja
