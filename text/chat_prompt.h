// Turns a conversation into the token ids that its model expects.
#ifndef BATON_TEXT_CHAT_PROMPT_H_
#define BATON_TEXT_CHAT_PROMPT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/reply_parser.h"
#include "text/tokenizer.h"

namespace baton::text {

struct ChatToolCall {
  std::string id;
  std::string name;
  std::string arguments_json;  // An object. Empty means {}.
};

struct ChatPart {
  bool is_image = false;
  std::string text;
};

struct ChatMessage {
  std::string role;  // system, developer (the same), user, assistant or tool.
  std::string content;
  std::string name;
  std::string reasoning;
  std::vector<ChatToolCall> tool_calls;
  std::string tool_call_id;
  // In place of `content`, in a user's or a tool's message that has images. The
  // template writes a placeholder for each.
  std::vector<ChatPart> parts;
};

// Parsing an object takes time quadratic in its number of keys, so the caller
// bounds that in JSON text that comes from a client.
struct Conversation {
  std::vector<ChatMessage> messages;
  // Each is {"type": "function", "function": {"name": ..., "parameters": ...}}.
  std::vector<std::string> tools_json;
  // Empty, or an object of further variables for the template. In every family
  // that has such a switch, `enable_thinking` turns reasoning on or off.
  std::string kwargs_json;
  // The last message is the assistant's, and the output goes on from it.
  bool continue_final_message = false;
  // Otherwise text that spells a control token stays text.
  bool allow_control_tokens = false;
  // These two only shape ChatPrompt::reply.
  bool separate_reasoning = false;
  bool at_most_one_call = false;
};

struct ChatPrompt {
  std::vector<int32_t> ids;
  ReplyOptions reply;  // For parsing what the model makes of `ids`.
};

// Immutable; any thread may call it.
class ChatEncoder {
 public:
  // Finds the template as ChatTemplate::Load does, and fails as that does.
  // DeepSeek-V3.2, which ships none, gets a built-in one. `tokenizer` must
  // outlive the result.
  static absl::StatusOr<std::unique_ptr<ChatEncoder>> Load(
      const std::string& model_dir, const std::string& template_file,
      const Tokenizer& tokenizer);
  ~ChatEncoder();

  // If its `tools` is kNone, Encode refuses a conversation that has tools.
  const ReplyFormat& format() const;

  // It may take long. Every failure is InvalidArgument, and its message is a
  // sentence whose first word is the field at fault: `messages`, `tools[2]`,
  // `template_kwargs_json`, `continue_final_message` and the like. A template's
  // own complaint can quote the whole conversation.
  absl::StatusOr<ChatPrompt> Encode(const Conversation& conversation) const;

 private:
  struct Parts;

  explicit ChatEncoder(std::unique_ptr<const Parts> parts);

  std::unique_ptr<const Parts> parts_;
};

}  // namespace baton::text

#endif  // BATON_TEXT_CHAT_PROMPT_H_
