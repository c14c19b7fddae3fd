// Typed access to the keys of a JSON config file.
#ifndef BATON_ENGINE_MODEL_CONFIG_READER_H_
#define BATON_ENGINE_MODEL_CONFIG_READER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/json.h"

namespace baton {

// A null counts as absent. The first bad value is remembered for status(), and
// reading goes on with a harmless one, so that parsers need no check after
// every line.
class ConfigReader {
 public:
  static absl::StatusOr<ConfigReader> Open(const std::string& path);

  bool Has(std::string_view key) const;
  // For the few keys whose null differs from their default.
  bool IsNull(std::string_view key) const;
  // The object under `key`, empty if absent. It shares this reader's status.
  ConfigReader Section(std::string_view key) const;
  // A reader to which `key`, a literal, is absent.
  ConfigReader Without(std::string_view key) const;
  bool empty() const;
  std::vector<std::string> Keys() const;
  bool IsList(std::string_view key) const;

  // Without a fallback, the key is required.
  int32_t Int(std::string_view key, int32_t min, int32_t max,
              std::optional<int32_t> fallback = std::nullopt) const;
  double Number(std::string_view key, double min, double max,
                std::optional<double> fallback = std::nullopt) const;
  bool Bool(std::string_view key, bool fallback) const;
  std::string String(std::string_view key, std::string_view fallback) const;
  // A single value counts as a list of one.
  std::vector<int32_t> TokenIds(std::string_view key) const;
  std::vector<std::string> Strings(std::string_view key) const;
  std::vector<int32_t> Ints(std::string_view key, int32_t min,
                            int32_t max) const;

  // A list with an entry for each of `layers` layers, as whether it is `on`
  // and not `off`; or as whether it is true or 1. Empty if absent or bad.
  std::vector<bool> LayerChoices(std::string_view key, int32_t layers,
                                 std::string_view off,
                                 std::string_view on) const;
  std::vector<bool> LayerFlags(std::string_view key, int32_t layers) const;

  // These reject any other value of a key that may be absent.
  void ExpectString(std::string_view key, std::string_view implemented) const;
  void ExpectBool(std::string_view key, bool implemented) const;
  void ExpectNumber(std::string_view key, double implemented) const;

  // Records "<file>: <key> is <its value>; <why>".
  void Reject(std::string_view key, std::string_view why) const;

  absl::Status status() const;

 private:
  struct File;
  ConfigReader(std::shared_ptr<File> file, const Json* object,
               std::string prefix);

  const Json* Find(std::string_view key) const;
  std::vector<const Json*> Items(std::string_view key) const;
  std::vector<const Json*> LayerItems(std::string_view key,
                                      int32_t layers) const;

  std::shared_ptr<File> file_;
  const Json* object_;  // Null for an absent section.
  std::string prefix_;
  std::vector<std::string_view> hidden_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_CONFIG_READER_H_
