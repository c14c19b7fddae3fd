// The entries in a config's lists of modules.
#ifndef BATON_ENGINE_WEIGHTS_MODULE_PATTERN_H_
#define BATON_ENGINE_WEIGHTS_MODULE_PATTERN_H_

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

// "re:" and a regular expression for the start of a module's name; or a run of
// the name's dotted parts, in which * stands for anything.
class ModulePattern {
 public:
  // None if the regular expression is malformed.
  static std::optional<ModulePattern> Parse(std::string_view text);

  bool Matches(const std::string& module) const;

 private:
  friend class ModuleIndex;

  ModulePattern() = default;

  std::string glob_;
  std::shared_ptr<void> regex_;
};

// Numbered patterns. Configs may name each of 20,000 matrices, so plain names
// are looked up and not tried in turn.
class ModuleIndex {
 public:
  // Numbers must not fall from call to call.
  void Add(const ModulePattern& pattern, size_t number);

  // The lowest number of a pattern that matches.
  std::optional<size_t> Find(const std::string& module) const;

 private:
  std::map<std::string, size_t, std::less<>> names_;
  std::vector<std::pair<ModulePattern, size_t>> others_;
};

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_MODULE_PATTERN_H_
