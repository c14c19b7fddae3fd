// A conversation as the variables that one chat template wants.
#ifndef BATON_TEXT_CHAT_VARIABLES_H_
#define BATON_TEXT_CHAT_VARIABLES_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "text/chat/control_tokens.h"
#include "text/chat_prompt.h"
#include "text/chat_template.h"

namespace baton::text {

// Where templates differ.
struct Dialect {
  ReplyFormat format;
  bool shows_tools = true;
  bool shows_calls = true;
  bool shows_results = true;
  bool shows_result_images = true;
  bool arguments_as_text = false;  // Rather than as an object.
  bool null_content = false;       // In a message with calls.
  bool one_call = false;           // To a message.
};

struct Rendering {
  std::string text;                   // With marks.
  std::shared_ptr<const Json> tools;  // As in ReplyOptions.
  bool thinking_is_off = false;
};

// `controls` made the marks in `chat_template`; it is null if there are none.
// With continue_final_message, the last message ends in kEndMark and a space.
// Fails as ChatEncoder::Encode does.
absl::StatusOr<Rendering> RenderConversation(const Conversation& conversation,
                                             const ChatTemplate& chat_template,
                                             const Dialect& dialect,
                                             const ControlTokens* controls);

}  // namespace baton::text

#endif  // BATON_TEXT_CHAT_VARIABLES_H_
