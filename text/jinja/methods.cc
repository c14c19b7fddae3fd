// The methods of Python's strings, lists and dicts.
#include <utf8proc.h>

#include <algorithm>
#include <span>

#include "text/error.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace baton::text::jinja {
namespace {

using enum Value::Type;

constexpr size_t kNotFound = std::string::npos;

// A method without arguments that gives a string or a boolean.
template <auto Function>
Value OnText(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  const auto result = Function(self.text());
  if constexpr (std::is_same_v<decltype(result), const bool>) {
    return Value::Bool(result);
  } else {
    return Value::String(result);
  }
}

std::string Title(std::string_view text) {
  return CapitalizeWords(text, [](char32_t c) { return !IsCased(c); });
}

template <bool (*Predicate)(char32_t)>
bool AllChars(std::string_view text) {
  Spend(text.size() / 8);
  return !text.empty() && TrimLeft(text, Predicate).empty();
}

template <utf8proc_category_t First, utf8proc_category_t Last>
bool InCategories(char32_t c) {
  return utf8proc_category(c) >= First && utf8proc_category(c) <= Last;
}

constexpr auto kIsLetter =
    InCategories<UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO>;
constexpr auto kIsDigit =
    InCategories<UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND>;

bool IsLetterOrNumber(char32_t c) {
  return kIsLetter(c) ||
         InCategories<UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO>(c);
}

template <bool Left, bool Right>
Value StripMethod(const Value& self, const Arguments& arguments) {
  return Value::String(
      Strip(self.text(), arguments.Bind({"chars"})[0], Left, Right));
}

template <auto Function>
Value SplitMethod(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"sep", "maxsplit"});
  return Value::Sequence(Function(self.text(), given[0],
                                  given[1].is_given() ? given[1].index() : -1));
}

Value SplitLinesMethod(const Value& self, const Arguments& arguments) {
  return Value::Sequence(
      SplitLines(self.text(), arguments.Bind({"keepends"})[0].IsTrue()));
}

template <bool FromRight>
Value Partition(const Value& self, const Arguments& arguments) {
  const Value mark = arguments.Bind({"sep"}, 1)[0];
  if (!mark.is_string()) mark.Mismatch("a string");
  const List parts = (FromRight ? SplitFromRight : Split)(self.text(), mark, 1);
  const Value empty = Value::String("");
  return Value::Sequence(parts.size() == 2 ? List{parts[0], mark, parts[1]}
                         : FromRight       ? List{empty, empty, self}
                                           : List{self, empty, empty},
                         kTuple);
}

Value ReplaceMethod(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"old", "new", "count"}, 2);
  return Value::String(Replace(self.text(), given[0].text(), given[1].text(),
                               given[2].is_given() ? given[2].index() : -1));
}

// The arguments of a search: what to look for, and where.
struct Search {
  Search(const Value& self, const Arguments& arguments) {
    const List given = arguments.Bind({"sub", "start", "end"}, 1);
    const Value none = Value::None();
    needle = given[0];
    window = self;
    if (given[1].is_given())
      skipped = Length(Slice(self, none, given[1], none));
    if (given[1].is_given() || given[2].is_given()) {
      window = Slice(self, given[1].is_given() ? given[1] : none,
                     given[2].is_given() ? given[2] : none, none);
    }
  }

  Value needle;
  Value window;
  size_t skipped = 0;  // Characters before the window.
};

template <bool AtEnd>
bool HasAffix(std::string_view text, std::string_view affix) {
  return AtEnd ? text.ends_with(affix) : text.starts_with(affix);
}

template <bool AtEnd>
Value HasAffixMethod(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const List affixes =
      search.needle.is(kTuple) ? Iterate(search.needle) : List{search.needle};
  return Value::Bool(std::ranges::any_of(affixes, [&](const Value& affix) {
    return HasAffix<AtEnd>(search.window.text(), affix.text());
  }));
}

template <bool AtEnd>
Value RemoveAffix(const Value& self, const Arguments& arguments) {
  const std::string affix = arguments.Bind({"affix"}, 1)[0].text();
  const std::string_view text = self.text();
  if (!HasAffix<AtEnd>(text, affix)) return self;
  return Value::String(
      text.substr(AtEnd ? 0 : affix.size(), text.size() - affix.size()));
}

template <bool FromRight, bool MustExist>
Value FindText(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const std::string& text = search.window.text();
  const std::string& needle = search.needle.text();
  size_t at = Find(text, needle);
  if (at == kNotFound) {
    if (MustExist) Fail("substring not found");
    return Value::Integer(-1);
  }
  if (FromRight) {
    at = text.size() - needle.size() -
         Find(std::string(text.rbegin(), text.rend()),
              std::string(needle.rbegin(), needle.rend()));
  }
  Spend(text.size() / 64);
  return Value::Integer(search.skipped + CountChars(text.substr(0, at)));
}

Value CountText(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  return Value::Integer(
      search.needle.text().empty()
          ? Length(search.window) + 1
          : Split(search.window.text(), search.needle, -1).size() - 1);
}

Value JoinMethod(const Value& self, const Arguments& arguments) {
  List items = Iterate(arguments.Bind({"iterable"}, 1)[0]);
  for (const Value& item : items) {
    if (!item.is_string()) item.Mismatch("a string");
  }
  return CallFilter("join", Value::Sequence(std::move(items)), {{self}});
}

Value FormatMethod(const Value& self, const Arguments& arguments) {
  return Value::String(FormatBraces(self.text(), arguments));
}

Value Get(const Value& self, const Arguments& arguments) {
  const List given = arguments.Bind({"key", "default"}, 1);
  if (const Value* entry = FindEntry(self.entries(), given[0])) return *entry;
  return arguments.positional.size() > 1 ? given[1] : Value::None();
}

Value Keys(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return Value::Sequence(Iterate(self), kView);
}

Value Values(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  List values;
  for (const auto& [key, value] : self.entries()) values.push_back(value);
  return Value::Sequence(std::move(values), kView);
}

Value Items(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return Value::Sequence(Pairs(self.entries()), kView);
}

Value Copy(const Value& self, const Arguments& arguments) {
  arguments.Bind({});
  return self;
}

Value CountItems(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.Bind({"value"}, 1)[0];
  return Value::Integer(std::ranges::count_if(
      self.items(), [&](const Value& item) { return Equal(item, wanted); }));
}

Value IndexOfItem(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.Bind({"value"}, 1)[0];
  for (size_t i = 0; i < self.items().size(); ++i) {
    if (Equal(self.items()[i], wanted)) return Value::Integer(i);
  }
  Fail("the value is not in the list");
}

constexpr NamedBuiltin kStringMethods[] = {
    {"capitalize", OnText<Capitalize>},
    {"count", CountText},
    {"endswith", HasAffixMethod<true>},
    {"find", FindText<false, false>},
    {"format", FormatMethod},
    {"index", FindText<false, true>},
    {"isalnum", OnText<AllChars<IsLetterOrNumber>>},
    {"isalpha", OnText<AllChars<kIsLetter>>},
    {"isdecimal", OnText<AllChars<kIsDigit>>},
    {"isdigit", OnText<AllChars<kIsDigit>>},
    {"islower", OnText<IsLower>},
    {"isspace", OnText<AllChars<IsSpace>>},
    {"isupper", OnText<IsUpper>},
    {"join", JoinMethod},
    {"lower", OnText<Lower>},
    {"lstrip", StripMethod<true, false>},
    {"partition", Partition<false>},
    {"removeprefix", RemoveAffix<false>},
    {"removesuffix", RemoveAffix<true>},
    {"replace", ReplaceMethod},
    {"rfind", FindText<true, false>},
    {"rindex", FindText<true, true>},
    {"rpartition", Partition<true>},
    {"rsplit", SplitMethod<SplitFromRight>},
    {"rstrip", StripMethod<false, true>},
    {"split", SplitMethod<Split>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAffixMethod<false>},
    {"strip", StripMethod<true, true>},
    {"title", OnText<Title>},
    {"upper", OnText<Upper>},
};
constexpr NamedBuiltin kDictMethods[] = {{"copy", Copy},
                                         {"get", Get},
                                         {"items", Items},
                                         {"keys", Keys},
                                         {"values", Values}};
constexpr NamedBuiltin kListMethods[] = {
    {"copy", Copy}, {"count", CountItems}, {"index", IndexOfItem}};

constexpr std::string_view kMissingStringMethods[] = {
    "casefold",   "center",   "encode",       "expandtabs",
    "format_map", "isascii",  "isnumeric",    "isprintable",
    "istitle",    "ljust",    "isidentifier", "maketrans",
    "rjust",      "swapcase", "translate",    "zfill"};
constexpr std::string_view kDictMutators[] = {"clear", "pop", "popitem",
                                              "setdefault", "update"};
constexpr std::string_view kListMutators[] = {
    "append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"};

bool Lists(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

std::optional<Value> FindMethod(const Value& self, std::string_view name) {
  const Builtin method = self.is_string()     ? FindIn(kStringMethods, name)
                         : self.is(kDict)     ? FindIn(kDictMethods, name)
                         : self.has_indices() ? FindIn(kListMethods, name)
                                              : nullptr;
  if (method != nullptr) {
    return MakeFunction(
        [self, method](const Arguments& given) { return method(self, given); },
        self.depth());
  }
  if (self.is_string() && Lists(kMissingStringMethods, name)) {
    Unsupported("str.{}", name);
  }
  if ((self.is(kDict) && Lists(kDictMutators, name)) ||
      (self.is(kList) && Lists(kListMutators, name))) {
    return Value::Undefined(
        fmt::format("{0}.{1} would change the {0}", self.TypeName(), name));
  }
  return std::nullopt;
}

}  // namespace baton::text::jinja
