#include "engine/weights/module_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>

namespace baton {
namespace {

// Between dots. Checkpoints and transformers put a multimodal model's
// "language_model" in different places, so it is left out.
std::string Dotted(std::string_view name) {
  constexpr std::string_view kWrapper = ".language_model";
  std::string dotted = "." + std::string(name);
  if (const size_t at = dotted.find(".language_model."); at != dotted.npos) {
    dotted.erase(at, kWrapper.size());
  }
  return dotted.ends_with('.') ? dotted : dotted + ".";
}

}  // namespace

std::optional<ModulePattern> ModulePattern::Parse(std::string_view text) {
  ModulePattern pattern;
  if (!text.starts_with("re:")) {
    pattern.glob_ = "*" + Dotted(text) + "*";
    return pattern;
  }
  text.remove_prefix(3);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    PCRE2_ANCHORED, &error, &offset, nullptr);
  if (code == nullptr) return std::nullopt;
  pattern.regex_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  return pattern;
}

bool ModulePattern::Matches(const std::string& module) const {
  if (regex_ == nullptr) {
    return fnmatch(glob_.c_str(), Dotted(module).c_str(), 0) == 0;
  }
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)>
      match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  return pcre2_match(static_cast<const pcre2_code*>(regex_.get()),
                     reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(),
                     0, 0, match.get(), nullptr) >= 0;
}

void ModuleIndex::Add(const ModulePattern& pattern, size_t number) {
  const std::string& glob = pattern.glob_;
  if (!glob.empty() && glob.find_first_of("*?[\\", 1) == glob.size() - 1) {
    names_.try_emplace(glob.substr(1, glob.size() - 2), number);
  } else {
    others_.emplace_back(pattern, number);
  }
}

std::optional<size_t> ModuleIndex::Find(const std::string& module) const {
  std::optional<size_t> lowest;
  const std::string dotted = Dotted(module);
  const std::string_view name = dotted;
  for (size_t first = 0; first != name.npos;
       first = name.find('.', first + 1)) {
    for (size_t last = first; last != name.npos;
         last = name.find('.', last + 1)) {
      const auto found = names_.find(name.substr(first, last + 1 - first));
      if (found == names_.end()) continue;
      if (!lowest || found->second < *lowest) lowest = found->second;
    }
  }
  for (const auto& [pattern, number] : others_) {
    if (lowest && number >= *lowest) break;
    if (pattern.Matches(module)) return number;
  }
  return lowest;
}

}  // namespace baton
