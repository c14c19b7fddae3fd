#ifndef BATON_TEXT_CHAT_KIMI_H_
#define BATON_TEXT_CHAT_KIMI_H_

#include "text/chat_prompt.h"

namespace baton::text {

// Kimi's template shows a call by its id alone, and the model expects that to
// be functions.NAME:NUMBER, counted through the conversation. Results follow
// their calls.
Conversation WithKimiCallIds(Conversation conversation);

}  // namespace baton::text

#endif  // BATON_TEXT_CHAT_KIMI_H_
