// An entry in a config's list of modules.
#ifndef BATON_ENGINE_WEIGHTS_MODULE_PATTERN_H_
#define BATON_ENGINE_WEIGHTS_MODULE_PATTERN_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

// "re:" and a regular expression for the start of a module's name; or a run of
// the name's dotted parts, in which * stands for anything.
class ModulePattern {
 public:
  // None if the regular expression is malformed.
  static std::optional<ModulePattern> Parse(std::string_view text);

  bool Matches(const std::string& module) const;

 private:
  ModulePattern() = default;

  std::string glob_;
  std::shared_ptr<void> regex_;
};

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_MODULE_PATTERN_H_
