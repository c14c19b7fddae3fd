// Writes as JSON the arguments that a model gives as bare text.
#ifndef BATON_TEXT_REPLY_ARGUMENTS_H_
#define BATON_TEXT_REPLY_ARGUMENTS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"

namespace baton::text {

// A set of JSON types. The empty one means that nothing is known.
using Types = unsigned;
inline constexpr Types kStringType = 1;
inline constexpr Types kNumberType = 2;
inline constexpr Types kBooleanType = 4;
inline constexpr Types kNullType = 8;
inline constexpr Types kArrayType = 16;
inline constexpr Types kObjectType = 32;
inline constexpr Types kAllTypes = 63;

// A view of a part of a JSON schema, which may be missing or malformed.
class Schema {
 public:
  Schema() = default;
  // Empty if `tools`, an object of schemas by name, lacks the tool.
  static std::optional<Schema> OfTool(const Json& tools,
                                      const std::string& name);

  Types types() const;
  Schema Property(const std::string& key) const;
  Schema Items() const;

 private:
  Schema(const Json* root, std::vector<const Json*> nodes);

  const Json* root_ = nullptr;
  // The nodes, and what they reach by $ref, anyOf, oneOf and allOf.
  std::vector<const Json*> nodes_;
};

// Appends one value to JSON text: as it comes if it can only be a string, and
// otherwise at its end. Text that fits none of its types stays a string.
class ValueWriter {
 public:
  explicit ValueWriter(Types types = 0) : types_(types) {}

  void Add(std::string_view text, std::string& json);
  void End(std::string& json);

  // Whether it has written nothing, and holds only white space.
  bool blank() const;

 private:
  Types types_;
  bool opened_ = false;
  std::string held_;
};

// Appends `text` as it stands between the quotes of a JSON string.
void AppendEscaped(std::string_view text, std::string& json);

// Appends `"key": `, after a comma unless `json` ends with the object's brace.
void AppendKey(std::string_view key, std::string& json);

bool IsJsonObject(std::string_view text);
std::optional<std::string> ParseJsonString(std::string_view text);

}  // namespace baton::text

#endif  // BATON_TEXT_REPLY_ARGUMENTS_H_
