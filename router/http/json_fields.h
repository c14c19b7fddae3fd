// Reads typed fields from a request's JSON, with errors that name the field.
#ifndef BATON_ROUTER_HTTP_JSON_FIELDS_H_
#define BATON_ROUTER_HTTP_JSON_FIELDS_H_

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "common/json.h"

namespace baton::router {

// A value within a document, or the lack of one; null counts as absent. Each
// reader returns nothing for an absent value. For a wrong one it also records
// an error, unless one is recorded already, so that a parser can read straight
// through and look once at the end.
class JsonField {
 public:
  // Both must outlive this field and those that come from it.
  JsonField(const OrderedJson& root, absl::Status& error)
      : JsonField(&root, "", error) {}

  // A member of this object.
  JsonField operator[](const std::string& key) const;
  // The length of this array, and an element of it.
  size_t Length() const;
  JsonField At(size_t index) const;
  // The keys of this object, in the order written.
  std::vector<std::string> Keys() const;

  // Whether any field of the document has recorded an error.
  bool failed() const { return !error_->ok(); }
  bool present() const { return value_ != nullptr; }
  bool is_string() const;
  bool is_array() const;
  // Whether it equals the JSON text `json`.
  bool Equals(std::string_view json) const;

  std::optional<bool> Bool() const;
  std::optional<float> Float() const;
  std::optional<int32_t> Int(int32_t min = INT32_MIN,
                             int32_t max = INT32_MAX) const;
  // Signed or unsigned; a negative value wraps round.
  std::optional<uint64_t> Bits64() const;
  std::optional<std::string> String() const;
  // One of the strings `supported`, or else empty.
  std::string OneOf(std::initializer_list<std::string_view> supported) const;
  // Any value as JSON text, and the same of an object.
  std::string Text() const;
  std::optional<std::string> ObjectText() const;
  // An array of at most `limit` strings, none of them null.
  std::vector<std::string> Strings(size_t limit) const;
  // An array of integers, none of them null.
  std::vector<int32_t> Ints() const;

  // Records an error if the value is absent.
  const JsonField& Required() const;
  // For a field that cannot be honoured: records an error unless it is absent
  // or equals one of the JSON texts that ask for nothing.
  void RequireNeutral(
      std::initializer_list<std::string_view> neutral = {}) const;
  // Records "<this field's name> <complaint>".
  void Reject(std::string_view complaint) const;
  // Records "must be <expected>, not <what it is>".
  void RejectType(std::string_view expected) const;

 private:
  JsonField(const OrderedJson* value, std::string name, absl::Status& error);

  // Whether the value is present and `right`; rejects one that is not right.
  bool Expect(bool right, std::string_view expected) const;

  const OrderedJson* value_;
  std::string name_;
  absl::Status* error_;
};

// Parses a request's body, which must be an object, and has `read` go through
// it. Returns the first error of either.
absl::Status ReadBody(std::string_view body,
                      const std::function<void(const JsonField&)>& read);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_JSON_FIELDS_H_
