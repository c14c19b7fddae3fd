// Finds out what a chat template wants by trying it.
#ifndef BATON_TEXT_CHAT_PROBE_H_
#define BATON_TEXT_CHAT_PROBE_H_

#include "text/chat/control_tokens.h"
#include "text/chat/variables.h"
#include "text/chat_template.h"
#include "text/reply_format.h"

namespace baton::text {

// `controls` made the marks in `chat_template`, and learns the tokens that it
// assembles. The result's format has no tools if the model cannot be shown any.
Dialect ProbeTemplate(const ChatTemplate& chat_template, ReplyFormat format,
                      ControlTokens& controls);

}  // namespace baton::text

#endif  // BATON_TEXT_CHAT_PROBE_H_
