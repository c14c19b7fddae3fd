// Kimi K2.5 was trained on tools that are declared in TypeScript. Its tokenizer
// writes them in Python, and gives them to the template.
#ifndef BATON_TEXT_CHAT_KIMI_TOOLS_H_
#define BATON_TEXT_CHAT_KIMI_TOOLS_H_

#include <optional>
#include <string>

#include "common/json.h"

namespace baton::text {

inline constexpr char kKimiToolsVariable[] = "tools_ts_str";

// Each of `tools` has a function with a name. None if a schema cannot be
// written so; the template then lists them all as JSON.
std::optional<std::string> DeclareKimiTools(const Json& tools);

}  // namespace baton::text

#endif  // BATON_TEXT_CHAT_KIMI_TOOLS_H_
