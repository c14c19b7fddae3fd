#include "text/chat/kimi.h"

#include <fmt/core.h>

#include <map>
#include <string>
#include <utility>

#include "text/reply/markers.h"

namespace baton::text {

Conversation WithKimiCallIds(Conversation conversation) {
  // Some clients use an id again in each turn.
  std::map<std::string, std::string> latest;
  int number = 0;
  for (ChatMessage& message : conversation.messages) {
    for (ChatToolCall& call : message.tool_calls) {
      std::string& renamed = latest[call.id];
      renamed = fmt::format("{}{}:{}", kKimiNamespace, call.name, number++);
      call.id = renamed;
    }
    if (const auto found = latest.find(message.tool_call_id);
        message.role == "tool" && found != latest.end()) {
      message.tool_call_id = found->second;
    }
  }
  return conversation;
}

}  // namespace baton::text
