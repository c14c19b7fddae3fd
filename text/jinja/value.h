// The values of a template, which behave as Python's do.
#ifndef BATON_TEXT_JINJA_VALUE_H_
#define BATON_TEXT_JINJA_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton::text::jinja {

// Wide enough for every integer that JSON input can hold.
using Int = __int128;

class Object;
class Value;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // In insertion order.

// Cheap to copy. Only generators and objects change once made, and they never
// leave the rendering that made them, so threads may share all other values.
// Asking for the wrong type throws, as does making a value that is too large.
class Value {
 public:
  enum class Type : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kTuple,
    kRange,
    kView,       // From dict.items() and the like: has a length, no indices.
    kGenerator,  // From map, select and the like: always true, read once.
    kDict,
    kObject,
  };

  Value() = default;
  // `reason` is the error to give if it is used.
  static Value Undefined(std::string reason);
  static Value None();
  static Value Bool(bool value);
  static Value Integer(Int value);
  static Value Float(double value);
  // Markup, which the `safe` filter makes, escapes whatever is added to it.
  static Value String(std::string_view text, bool markup = false);
  static Value Sequence(List items, Type type = Type::kList);
  static Value Mapping(Dict entries);  // Whose keys must be distinct.
  static Value Of(std::shared_ptr<Object> object);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_undefined() const { return is(Type::kUndefined); }
  bool is_string() const { return is(Type::kString); }
  bool is_markup() const { return markup_; }
  bool is_integral() const { return is(Type::kInt) || is(Type::kBool); }
  bool is_number() const { return is_integral() || is(Type::kFloat); }
  bool has_items() const {
    return type_ >= Type::kList && type_ <= Type::kGenerator;
  }
  bool has_indices() const {
    return type_ >= Type::kString && type_ <= Type::kRange;
  }
  // Neither undefined nor none: an argument that says something.
  bool is_given() const { return type_ > Type::kNone; }

  Int integer() const;
  int64_t index() const;  // An integer, clamped so that sums cannot overflow.
  double number() const;
  const std::string& text() const;  // Spends steps for reading all of it.
  const List& items() const;
  const Dict& entries() const;
  Object& object() const;

  // Uses up to `count` of a generator's items; copies the first of any other's.
  List TakeItems(size_t count = SIZE_MAX) const;

  bool IsTrue() const;
  bool IsSameAs(const Value& other) const;
  std::string_view TypeName() const;
  int depth() const;

  // Throws why this is undefined, or else that `expected` was expected.
  [[noreturn]] void Mismatch(std::string_view expected) const;

 private:
  struct Heap;

  Value(Type type, std::shared_ptr<Heap> heap)
      : type_(type), heap_(std::move(heap)) {}

  Type type_ = Type::kUndefined;
  bool markup_ = false;
  double float_ = 0;
  Int int_ = 0;
  std::shared_ptr<Heap> heap_;
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string, Value>> named;

  // One value for each of the parameters, undefined where it was left out.
  // Throws for an argument that fits none, or if a required one is missing.
  List Bind(std::initializer_list<std::string_view> parameters,
            size_t required = 0) const;
};

// A namespace, a loop or something to call.
class Object {
 public:
  // `depth` is that of the deepest value that it keeps alive.
  explicit Object(int depth = 0) : depth_(depth) {}
  virtual ~Object() = default;

  virtual std::string_view TypeName() const = 0;
  virtual Value Attribute(std::string_view /*name*/) { return {}; }
  virtual bool IsCallable() const { return false; }
  virtual Value Call(const Arguments& arguments);
  int depth() const { return depth_; }

 private:
  int depth_;
};

Value MakeFunction(std::function<Value(const Arguments&)> function,
                   int depth = 0);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_VALUE_H_
