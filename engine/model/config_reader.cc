#include "engine/model/config_reader.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/status.h"

namespace baton {
namespace {

bool IsNumberIn(const Json& value, double min, double max) {
  return value.is_number() && value.get<double>() >= min &&
         value.get<double>() <= max;
}

// Some tools write 4096 as 4096.0.
bool IsIntIn(const Json& value, double min, double max) {
  return IsNumberIn(value, min, max) &&
         std::trunc(value.get<double>()) == value.get<double>();
}

}  // namespace

struct ConfigReader::File {
  std::string path;
  Json json;
  absl::Status status;
};

absl::StatusOr<ConfigReader> ConfigReader::Open(const std::string& path) {
  auto file = std::make_shared<File>();
  file->path = path;
  BATON_ASSIGN_OR_RETURN(file->json, ReadJsonObject(path));
  return ConfigReader(file, &file->json, "");
}

ConfigReader::ConfigReader(std::shared_ptr<File> file, const Json* object,
                           std::string prefix)
    : file_(std::move(file)), object_(object), prefix_(std::move(prefix)) {}

ConfigReader ConfigReader::Without(std::string_view key) const {
  ConfigReader reader = *this;
  reader.hidden_.push_back(key);
  return reader;
}

const Json* ConfigReader::Find(std::string_view key) const {
  if (object_ == nullptr || std::ranges::count(hidden_, key) > 0)
    return nullptr;
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::vector<const Json*> ConfigReader::Items(std::string_view key) const {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const Json*> items;
  for (const Json& item : *value) items.push_back(&item);
  return items;
}

std::vector<const Json*> ConfigReader::LayerItems(std::string_view key,
                                                  int32_t layers) const {
  std::vector<const Json*> items = Items(key);
  if (Has(key) && (!IsList(key) || std::ssize(items) != layers)) {
    Reject(key,
           fmt::format(
               "expected a list of {} entries, one for each layer, and not {}",
               layers, items.size()));
    items.clear();
  }
  return items;
}

bool ConfigReader::Has(std::string_view key) const {
  return Find(key) != nullptr;
}

bool ConfigReader::IsNull(std::string_view key) const {
  return object_ != nullptr && object_->contains(key) && !Has(key);
}

bool ConfigReader::IsList(std::string_view key) const {
  return Has(key) && Find(key)->is_array();
}

bool ConfigReader::empty() const {
  return object_ == nullptr || object_->empty();
}

std::vector<std::string> ConfigReader::Keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr) return keys;
  for (const auto& item : object_->items()) {
    if (Has(item.key())) keys.push_back(item.key());
  }
  return keys;
}

ConfigReader ConfigReader::Section(std::string_view key) const {
  const Json* value = Find(key);
  if (value != nullptr && !value->is_object()) {
    Reject(key, "expected an object");
    value = nullptr;
  }
  return {file_, value, fmt::format("{}{}.", prefix_, key)};
}

int32_t ConfigReader::Int(std::string_view key, int32_t min, int32_t max,
                          std::optional<int32_t> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && IsIntIn(*value, min, max)) {
    return value->get<int32_t>();
  }
  Reject(key, fmt::format("expected an integer from {} to {}", min, max));
  return min;
}

double ConfigReader::Number(std::string_view key, double min, double max,
                            std::optional<double> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && IsNumberIn(*value, min, max)) {
    return value->get<double>();
  }
  Reject(key, fmt::format("expected a number from {} to {}", min, max));
  return min;
}

bool ConfigReader::Bool(std::string_view key, bool fallback) const {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  if (value->is_boolean()) return value->get<bool>();
  Reject(key, "expected true or false");
  return fallback;
}

std::string ConfigReader::String(std::string_view key,
                                 std::string_view fallback) const {
  const Json* value = Find(key);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) Reject(key, "expected a string");
  return std::string(fallback);
}

std::vector<int32_t> ConfigReader::TokenIds(std::string_view key) const {
  std::vector<int32_t> ids;
  for (const Json* item : Items(key)) {
    // Old configs write -1 for "none".
    if (!IsIntIn(*item, -1, std::numeric_limits<int32_t>::max())) {
      Reject(key, "expected a token id or a list of them");
    } else if (item->get<int32_t>() >= 0) {
      ids.push_back(item->get<int32_t>());
    }
  }
  return ids;
}

std::vector<std::string> ConfigReader::Strings(std::string_view key) const {
  std::vector<std::string> strings;
  for (const Json* item : Items(key)) {
    if (item->is_string()) {
      strings.push_back(item->get<std::string>());
    } else {
      Reject(key, "expected a list of strings");
    }
  }
  return strings;
}

std::vector<int32_t> ConfigReader::Ints(std::string_view key, int32_t min,
                                        int32_t max) const {
  std::vector<int32_t> values;
  for (const Json* item : Items(key)) {
    if (IsIntIn(*item, min, max)) {
      values.push_back(item->get<int32_t>());
    } else {
      Reject(key, fmt::format("expected integers from {} to {}", min, max));
    }
  }
  return values;
}

std::vector<bool> ConfigReader::LayerChoices(std::string_view key,
                                             int32_t layers,
                                             std::string_view off,
                                             std::string_view on) const {
  std::vector<bool> choices;
  for (const Json* item : LayerItems(key, layers)) {
    const std::string name =
        item->is_string() ? item->get<std::string>() : item->dump();
    if (name != off && name != on) {
      Reject(key,
             fmt::format("{} and {} are implemented, not {}", off, on, name));
      return {};
    }
    choices.push_back(name == on);
  }
  return choices;
}

std::vector<bool> ConfigReader::LayerFlags(std::string_view key,
                                           int32_t layers) const {
  std::vector<bool> flags;
  for (const Json* item : LayerItems(key, layers)) {
    if (!item->is_boolean() && !IsIntIn(*item, 0, 1)) {
      Reject(key, "expected 0 or 1 for each layer");
      return {};
    }
    flags.push_back(item->is_boolean() ? item->get<bool>() : *item == 1);
  }
  return flags;
}

void ConfigReader::ExpectString(std::string_view key,
                                std::string_view implemented) const {
  if (String(key, implemented) == implemented) return;
  Reject(key, fmt::format("only \"{}\" is implemented", implemented));
}

void ConfigReader::ExpectBool(std::string_view key, bool implemented) const {
  if (Bool(key, implemented) == implemented) return;
  Reject(key, fmt::format("only {} is implemented", implemented));
}

void ConfigReader::ExpectNumber(std::string_view key,
                                double implemented) const {
  if (!Has(key) || IsNumberIn(*Find(key), implemented, implemented)) return;
  Reject(key, fmt::format("only {} is implemented", implemented));
}

void ConfigReader::Reject(std::string_view key, std::string_view why) const {
  constexpr size_t kMaxShown = 120;
  const Json* value = Find(key);
  std::string shown = value == nullptr
                          ? "missing"
                          : value->dump(-1, ' ', /*ensure_ascii=*/true);
  if (shown.size() > kMaxShown) shown = shown.substr(0, kMaxShown) + "...";
  file_->status.Update(InvalidArgument("{}: {}{} is {}; {}", file_->path,
                                       prefix_, key, shown, why));
}

absl::Status ConfigReader::status() const { return file_->status; }

}  // namespace baton
