#include "cli/chat.h"

#include <unistd.h>

#include <iostream>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "baton/v1/inference.pb.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::cli {
namespace {

constexpr size_t kMaxPromptBytes = 32 << 20;

absl::Status AddMessage(v1::GenerateRequest& request, const std::string& role,
                        const std::string& content) {
  if (!IsUtf8(content)) {
    return InvalidArgument("the {} message is not UTF-8", role);
  }
  v1::ChatMessage& message = *request.mutable_chat()->add_messages();
  message.set_role(role);
  message.set_content(content);
  return absl::OkStatus();
}

absl::StatusOr<v1::GenerateRequest> NewConversation(
    const ChatOptions& options) {
  v1::GenerateRequest request;
  if (options.max_tokens > 0) request.set_max_tokens(options.max_tokens);
  if (options.temperature >= 0) {
    request.set_temperature(static_cast<float>(options.temperature));
  }
  if (!options.seed.empty()) {
    uint64_t seed = 0;
    if (!absl::SimpleAtoi(options.seed, &seed)) {
      return InvalidArgument("--seed '{}' is not an unsigned 64-bit number",
                             options.seed);
    }
    request.set_seed(seed);
  }
  if (!IsUtf8(options.template_kwargs)) {
    return InvalidArgument("--chat-template-kwargs is not UTF-8");
  }
  request.mutable_chat()->set_template_kwargs_json(options.template_kwargs);
  if (!options.system.empty()) {
    BATON_RETURN_IF_ERROR(AddMessage(request, "system", options.system));
  }
  return request;
}

// Streams the answer to `prompt`. The conversation gains both, or, after a
// failure, neither.
absl::Status Ask(const RouterClient& router, v1::GenerateRequest& conversation,
                 const std::string& prompt) {
  v1::GenerateRequest request = conversation;
  BATON_RETURN_IF_ERROR(AddMessage(request, "user", prompt));
  std::string answer;
  bool cut_short = false;
  absl::Status status =
      router.Generate(request, [&](const v1::GenerateResponse& response) {
        answer += response.text();
        cut_short = response.finish_reason() == v1::FINISH_REASON_LENGTH;
        return Print(TerminalSafe(response.text()));
      });
  if (status.ok() || !answer.empty()) status.Update(Print("\n"));
  BATON_RETURN_IF_ERROR(status);
  if (cut_short) std::cerr << "(stopped at the token limit)\n";
  BATON_RETURN_IF_ERROR(AddMessage(request, "assistant", answer));
  conversation = std::move(request);
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadPipedPrompt() {
  std::string text;
  char block[1 << 16];
  while (std::cin.read(block, sizeof(block)).gcount() > 0) {
    text.append(block, std::cin.gcount());
    if (text.size() > kMaxPromptBytes) {
      return InvalidArgument("the prompt is longer than {}",
                             FormatBytes(kMaxPromptBytes));
    }
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  text.erase(text.find_last_not_of("\r\n") + 1);
  if (text.empty()) {
    return InvalidArgument(
        "there is no prompt: give one as an argument or on standard input");
  }
  return text;
}

absl::Status Converse(const RouterClient& router,
                      v1::GenerateRequest& conversation) {
  std::cerr << "Type a message and press Enter. Ctrl-D leaves.\n";
  for (std::string line; std::cerr << "> ", std::getline(std::cin, line);) {
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    const absl::Status status = Ask(router, conversation, line);
    if (!status.ok()) PrintError(status);
  }
  std::cerr << '\n';
  return absl::OkStatus();
}

}  // namespace

void AddChatFlags(Flags& flags, ChatOptions& options) {
  flags.Add("prompt", options.prompt,
            "One message; without it, standard input or a conversation");
  flags.Add("--system", options.system, "A system message");
  flags.Add("--max-tokens", options.max_tokens, 1, 1 << 30,
            "Most tokens in an answer [the rest of the context]");
  flags.Add("--temperature", options.temperature, 0.0, 100.0,
            "0 is greedy [the model's default]");
  flags.Add("--seed", options.seed, "Makes sampling repeatable");
  flags.Add("--chat-template-kwargs", options.template_kwargs,
            "A JSON object of variables for the chat template");
}

absl::Status RunChat(const RouterOptions& router, const ChatOptions& options) {
  BATON_ASSIGN_OR_RETURN(v1::GenerateRequest conversation,
                         NewConversation(options));
  BATON_ASSIGN_OR_RETURN(const RouterClient client,
                         RouterClient::Open(router, RouterService::kInference));
  BATON_RETURN_IF_ERROR(client.Ping());
  if (!options.prompt.empty()) return Ask(client, conversation, options.prompt);
  if (isatty(STDIN_FILENO) != 0) return Converse(client, conversation);
  BATON_ASSIGN_OR_RETURN(const std::string prompt, ReadPipedPrompt());
  return Ask(client, conversation, prompt);
}

}  // namespace baton::cli
