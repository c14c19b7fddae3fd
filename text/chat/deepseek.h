// What DeepSeek's checkpoints leave out of their chat templates.
#ifndef BATON_TEXT_CHAT_DEEPSEEK_H_
#define BATON_TEXT_CHAT_DEEPSEEK_H_

#include <string>
#include <string_view>

#include "text/reply_format.h"

namespace baton::text {

// A Jinja template for DeepSeek-V3.2, which ships a Python program instead.
std::string_view DeepSeekV32Template();

// The templates of V3, R1 and V3.1 write calls but never list the tools. This
// goes after that list in the system message, and shows how to call one.
std::string DeepSeekCallInstructions(ToolFormat format);

}  // namespace baton::text

#endif  // BATON_TEXT_CHAT_DEEPSEEK_H_
