// The scripts only ask the program, so they never fall behind its flags.
#include <memory>
#include <string>
#include <string_view>

#include "cli/install/commands.h"
#include "cli/terminal.h"
#include "completion_scripts.h"

namespace baton::cli {

void AddCompletionCommand(Flags& flags, Commands& commands) {
  const auto shell = std::make_shared<std::string>();
  Flags command =
      flags.Subcommand("completion", "Print a shell's completion script");
  command.AddChoice("shell", *shell, {"bash", "zsh", "fish"}, "Which shell");
  command.Require("shell");
  commands.push_back({command, [shell] {
                        if (*shell == "bash") return Print(kBashScript);
                        return Print(*shell == "zsh" ? kZshScript
                                                     : kFishScript);
                      }});
}

bool AnswerCompletion(const Flags& flags, int argc, const char* const* argv) {
  if (argc < 2 || std::string_view(argv[1]) != "__complete") return false;
  std::string lines;
  for (const std::string& word : flags.Complete({argv + 2, argv + argc})) {
    lines += word + "\n";
  }
  Print(lines).IgnoreError();  // The shell has stopped listening.
  return true;
}

}  // namespace baton::cli
