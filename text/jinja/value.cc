#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <variant>

#include "text/error.h"
#include "text/jinja/budget.h"

namespace baton::text::jinja {
namespace {

class Function : public Object {
 public:
  Function(std::function<Value(const Arguments&)> function, int depth)
      : Object(depth), function_(std::move(function)) {}

  std::string_view TypeName() const override { return "function"; }
  bool IsCallable() const override { return true; }
  Value Call(const Arguments& arguments) override {
    return function_(arguments);
  }

 private:
  std::function<Value(const Arguments&)> function_;
};

}  // namespace

struct Value::Heap {
  std::variant<std::string, List, Dict, std::shared_ptr<Object>> content;
  // As if nothing were shared, which is what printing or comparing it costs.
  size_t bytes = 0;
  int depth = 0;
  size_t used = 0;  // Of a generator's items.

  void Deepen(int inner) {
    depth = std::max(depth, inner + 1);
    if (depth > kMaxValueDepth) {
      Fail("a value is nested more than {} deep", kMaxValueDepth);
    }
  }

  void Count(const Value& member) {
    Spend(1);
    Deepen(member.depth());
    bytes += sizeof(Value) + (member.heap_ ? member.heap_->bytes : 0);
    CheckSize(bytes);
  }
};

Value Value::Undefined(std::string reason) {
  return {Type::kUndefined, std::make_shared<Heap>(Heap{std::move(reason)})};
}

Value Value::None() { return {Type::kNone, nullptr}; }

Value Value::Bool(bool value) {
  Value result = Integer(value ? 1 : 0);
  result.type_ = Type::kBool;
  return result;
}

Value Value::Integer(Int value) {
  Value result(Type::kInt, nullptr);
  result.int_ = value;
  return result;
}

Value Value::Float(double value) {
  Value result(Type::kFloat, nullptr);
  result.float_ = value;
  return result;
}

Value Value::String(std::string_view text, bool markup) {
  CheckSize(text.size());
  Spend(1 + text.size() / kBytesPerStep);
  Value result(Type::kString,
               std::make_shared<Heap>(Heap{std::string(text), text.size()}));
  result.markup_ = markup;
  return result;
}

Value Value::Sequence(List items, Type type) {
  auto heap = std::make_shared<Heap>();
  for (const Value& item : items) heap->Count(item);
  heap->content = std::move(items);
  return {type, std::move(heap)};
}

Value Value::Mapping(Dict entries) {
  auto heap = std::make_shared<Heap>();
  for (const auto& [key, value] : entries) {
    heap->Count(key);
    heap->Count(value);
  }
  heap->content = std::move(entries);
  return {Type::kDict, std::move(heap)};
}

Value Value::Of(std::shared_ptr<Object> object) {
  auto heap = std::make_shared<Heap>();
  heap->Deepen(object->depth());
  heap->content = std::move(object);
  return {Type::kObject, std::move(heap)};
}

Int Value::integer() const {
  if (!is_integral()) Mismatch("an integer");
  return int_;
}

int64_t Value::index() const {
  constexpr Int kLimit = Int{1} << 31;
  return static_cast<int64_t>(std::clamp(integer(), -kLimit, kLimit));
}

double Value::number() const {
  if (!is_number()) Mismatch("a number");
  return is_integral() ? static_cast<double>(int_) : float_;
}

const std::string& Value::text() const {
  if (!is_string()) Mismatch("a string");
  Spend(heap_->bytes / kBytesPerStep);
  return std::get<std::string>(heap_->content);
}

const List& Value::items() const {
  if (!has_items()) Mismatch("a list");
  return std::get<List>(heap_->content);
}

const Dict& Value::entries() const {
  if (!is(Type::kDict)) Mismatch("a mapping");
  return std::get<Dict>(heap_->content);
}

Object& Value::object() const {
  if (!is(Type::kObject)) Mismatch("something to call");
  return *std::get<std::shared_ptr<Object>>(heap_->content);
}

List Value::TakeItems(size_t count) const {
  const List& all = items();
  const auto begin = all.begin() + static_cast<ptrdiff_t>(heap_->used);
  count = std::min(count, all.size() - heap_->used);
  if (is(Type::kGenerator)) heap_->used += count;
  Spend(count / 4);
  return {begin, begin + static_cast<ptrdiff_t>(count)};
}

bool Value::IsTrue() const {
  if (is(Type::kGenerator) || is(Type::kObject)) return true;
  if (is_number()) return number() != 0;
  return is_given() && heap_->bytes > 0;
}

bool Value::IsSameAs(const Value& other) const {
  return !is_undefined() && type_ == other.type_ && int_ == other.int_ &&
         float_ == other.float_ && heap_ == other.heap_;
}

std::string_view Value::TypeName() const {
  constexpr std::array<std::string_view, 12> kNames = {
      "Undefined", "NoneType", "bool",  "int",       "float",     "str",
      "list",      "tuple",    "range", "dict view", "generator", "dict"};
  return is(Type::kObject) ? object().TypeName()
                           : kNames[static_cast<size_t>(type_)];
}

int Value::depth() const { return heap_ ? heap_->depth : 0; }

void Value::Mismatch(std::string_view expected) const {
  if (is_undefined() && heap_)
    Fail("{}", std::get<std::string>(heap_->content));
  Fail("expected {}, got {}", expected, TypeName());
}

List Arguments::Bind(std::initializer_list<std::string_view> parameters,
                     size_t required) const {
  if (positional.size() > parameters.size()) {
    Fail("expected at most {} arguments, got {}", parameters.size(),
         positional.size());
  }
  List values = positional;
  values.resize(parameters.size());
  size_t present = std::min(required, positional.size());
  for (const auto& [name, value] : named) {
    const size_t slot =
        std::ranges::find(parameters, name) - parameters.begin();
    if (slot == parameters.size() || slot < positional.size()) {
      Fail("unexpected argument '{}'", name);
    }
    values[slot] = value;
    if (slot < required) ++present;
  }
  if (present < required) {
    Fail("missing argument '{}'", parameters.begin()[present]);
  }
  return values;
}

Value Object::Call(const Arguments& /*arguments*/) {
  Fail("'{}' object is not callable", TypeName());
}

Value MakeFunction(std::function<Value(const Arguments&)> function, int depth) {
  return Value::Of(std::make_shared<Function>(std::move(function), depth));
}

}  // namespace baton::text::jinja
