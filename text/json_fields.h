// Reading the fields of JSON files, with errors that name the field. Throws.
#ifndef BATON_TEXT_JSON_FIELDS_H_
#define BATON_TEXT_JSON_FIELDS_H_

#include <nlohmann/json.hpp>
#include <string>

#include "common/json.h"
#include "text/error.h"

namespace baton::text {

// Null if `json` is not an object or lacks the key.
inline const Json& Field(const Json& json, const char* key) {
  static const Json kNull;
  const auto found = json.find(key);
  return found == json.end() ? kNull : *found;
}

inline const std::string& AsString(const Json& json, const char* what) {
  if (!json.is_string()) Fail("{} must be a string", what);
  return json.get_ref<const std::string&>();
}

// Bounded, since tables are indexed by id.
inline int32_t AsSmallInt(const Json& json, const char* what) {
  constexpr uint64_t kLimit = 1 << 22;
  if (!json.is_number_unsigned() || json.get<uint64_t>() >= kLimit) {
    Fail("{} must be an integer from 0 to {}", what, kLimit - 1);
  }
  return json.get<int32_t>();
}

inline const std::string& StringField(const Json& json, const char* key) {
  return AsString(Field(json, key), key);
}

inline std::string StringField(const Json& json, const char* key,
                               const std::string& fallback) {
  return Field(json, key).is_null() ? fallback : StringField(json, key);
}

inline bool BoolField(const Json& json, const char* key, bool fallback) {
  const Json& field = Field(json, key);
  if (field.is_null()) return fallback;
  if (!field.is_boolean()) Fail("{} must be true or false", key);
  return field.get<bool>();
}

// Null, which iterates as empty, if it is missing.
inline const Json& ArrayField(const Json& json, const char* key) {
  const Json& field = Field(json, key);
  if (!field.is_null() && !field.is_array()) Fail("{} must be an array", key);
  return field;
}

inline const Json& ObjectField(const Json& json, const char* key) {
  const Json& field = Field(json, key);
  if (!field.is_null() && !field.is_object()) Fail("{} must be an object", key);
  return field;
}

// Calls `read` with the object in the file, and names the file in its errors.
template <typename Function>
auto WithJsonFile(const std::string& path, Function read) {
  Json json = ValueOrThrow(ReadJsonObject(path));
  try {
    return read(json);
  } catch (const Error& error) {
    throw Error{Annotate(error.status, path)};
  }
}

}  // namespace baton::text

#endif  // BATON_TEXT_JSON_FIELDS_H_
