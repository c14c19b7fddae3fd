#include "router/http/json_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "router/client_json.h"
#include "router/field_error.h"

namespace baton::router {
namespace {

// Some clients write every number with a fraction, as in 16.0.
bool IsWhole(const OrderedJson& value, double min, double max) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && number >= min && number <= max;
}

}  // namespace

JsonField::JsonField(const OrderedJson* value, std::string name,
                     absl::Status& error)
    : value_(value != nullptr && value->is_null() ? nullptr : value),
      name_(std::move(name)),
      error_(&error) {}

JsonField JsonField::operator[](const std::string& key) const {
  const OrderedJson* member = nullptr;
  if (Expect(present() && value_->is_object(), "an object")) {
    const auto found = value_->find(key);
    if (found != value_->end()) member = &*found;
  }
  return {member, name_.empty() ? key : name_ + "." + key, *error_};
}

size_t JsonField::Length() const {
  return Expect(is_array(), "an array") ? value_->size() : 0;
}

JsonField JsonField::At(size_t index) const {
  return {index < Length() ? &(*value_)[index] : nullptr,
          fmt::format("{}[{}]", name_, index), *error_};
}

std::vector<std::string> JsonField::Keys() const {
  std::vector<std::string> keys;
  if (!Expect(present() && value_->is_object(), "an object")) return keys;
  for (auto it = value_->begin(); it != value_->end(); ++it) {
    keys.push_back(it.key());
  }
  return keys;
}

bool JsonField::is_string() const { return present() && value_->is_string(); }
bool JsonField::is_array() const { return present() && value_->is_array(); }

bool JsonField::Equals(std::string_view json) const {
  return present() && *value_ == ParseOrderedJson(json).value();
}

std::optional<bool> JsonField::Bool() const {
  if (!Expect(present() && value_->is_boolean(), "true or false")) return {};
  return value_->get<bool>();
}

std::optional<float> JsonField::Float() const {
  if (!Expect(present() && value_->is_number(), "a number")) return {};
  const auto number = value_->get<double>();
  if (!Expect(std::abs(number) <= std::numeric_limits<float>::max(),
              "within the range of a 32-bit float")) {
    return {};
  }
  return static_cast<float>(number);
}

std::optional<int32_t> JsonField::Int(int32_t min, int32_t max) const {
  if (!present()) return {};
  if (IsWhole(*value_, min, max)) return value_->get<int32_t>();
  RejectType(min == INT32_MIN
                 ? "a 32-bit integer"
                 : fmt::format("an integer from {} to {}", min, max));
  return {};
}

std::optional<uint64_t> JsonField::Bits64() const {
  constexpr double kLargestExact = 0x1p53;
  if (!Expect(present() && (value_->is_number_integer() ||
                            IsWhole(*value_, -kLargestExact, kLargestExact)),
              "a 64-bit integer")) {
    return {};
  }
  return value_->is_number_unsigned()
             ? value_->get<uint64_t>()
             : static_cast<uint64_t>(value_->get<int64_t>());
}

std::optional<std::string> JsonField::String() const {
  if (!Expect(is_string(), "a string")) return {};
  return value_->get<std::string>();
}

std::string JsonField::OneOf(
    std::initializer_list<std::string_view> supported) const {
  const std::optional<std::string> name = String();
  if (!name) return "";
  if (std::ranges::find(supported, *name) != supported.end()) return *name;
  Reject(fmt::format("is '{}', which is not supported: send {}", Excerpt(*name),
                     fmt::join(supported, " or ")));
  return "";
}

std::string JsonField::Text() const {
  return present() ? value_->dump() : "null";
}

std::vector<std::string> JsonField::Strings(size_t limit) const {
  if (Length() > limit) {
    Reject(fmt::format("has {} strings; the limit is {}", Length(), limit));
    return {};
  }
  std::vector<std::string> strings(Length());
  for (size_t i = 0; i < strings.size(); ++i) {
    strings[i] = At(i).Required().String().value_or("");
  }
  return strings;
}

std::optional<std::string> JsonField::ObjectText() const {
  if (!Expect(present() && value_->is_object(), "an object")) return {};
  return value_->dump();
}

std::vector<int32_t> JsonField::Ints() const {
  std::vector<int32_t> numbers(Length());
  for (size_t i = 0; i < numbers.size(); ++i) {
    // A prompt can be long, so an element is named only if it is wrong.
    if (!IsWhole((*value_)[i], INT32_MIN, INT32_MAX)) {
      At(i).RejectType("a 32-bit integer");
      return {};
    }
    numbers[i] = (*value_)[i].get<int32_t>();
  }
  return numbers;
}

const JsonField& JsonField::Required() const {
  if (!present()) Reject("is required");
  return *this;
}

void JsonField::RequireNeutral(
    std::initializer_list<std::string_view> neutral) const {
  const auto matches = [this](std::string_view json) { return Equals(json); };
  if (!present() || std::ranges::any_of(neutral, matches)) return;
  Reject(fmt::format("is not supported: leave it out, or send {}",
                     neutral.size() > 0 ? *neutral.begin() : "null"));
}

void JsonField::Reject(std::string_view complaint) const {
  if (error_->ok()) *error_ = BadField(name_, "{}", complaint);
}

void JsonField::RejectType(std::string_view expected) const {
  if (!error_->ok()) return;
  std::string actual = "null";
  if (is_string()) {
    actual = "a string";
  } else if (present()) {
    actual = value_->is_structured() ? fmt::format("an {}", value_->type_name())
                                     : value_->dump();
  }
  Reject(fmt::format("must be {}, not {}", expected, actual));
}

bool JsonField::Expect(bool right, std::string_view expected) const {
  if (present() && !right) RejectType(expected);
  return right;
}

absl::Status ReadBody(std::string_view body,
                      const std::function<void(const JsonField&)>& read) {
  const absl::StatusOr<OrderedJson> json = ParseClientObject(body);
  if (!json.ok()) return Annotate(json.status(), "request body");
  absl::Status error;
  read(JsonField(*json, error));
  return error;
}

}  // namespace baton::router
