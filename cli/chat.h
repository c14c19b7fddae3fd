// `baton chat`.
#ifndef BATON_CLI_CHAT_H_
#define BATON_CLI_CHAT_H_

#include <string>

#include "absl/status/status.h"
#include "cli/router_client.h"
#include "common/flags.h"

namespace baton::cli {

// A value outside its flag's range, or an empty one, leaves the choice to the
// server.
struct ChatOptions {
  std::string prompt;
  std::string system;
  int max_tokens = 0;
  double temperature = -1;
  std::string seed;  // Text, because it may take all 64 bits.
  std::string template_kwargs;
};

void AddChatFlags(Flags& flags, ChatOptions& options);

// Answers the prompt in `options`, or else the one piped in. With neither, it
// holds a conversation on the terminal.
absl::Status RunChat(const RouterOptions& router, const ChatOptions& options);

}  // namespace baton::cli

#endif  // BATON_CLI_CHAT_H_
