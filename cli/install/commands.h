// The commands that set Baton up, in a shell or in a pod.
#ifndef BATON_CLI_INSTALL_COMMANDS_H_
#define BATON_CLI_INSTALL_COMMANDS_H_

#include "cli/command.h"
#include "common/flags.h"

namespace baton::cli {

void AddCompletionCommand(Flags& flags, Commands& commands);
void AddDownloadCommand(Flags& flags, Commands& commands);
void AddInitSecretCommand(Flags& flags, Commands& commands);

inline void AddInstallCommands(Flags& flags, Commands& commands) {
  AddDownloadCommand(flags, commands);
  AddInitSecretCommand(flags, commands);
  AddCompletionCommand(flags, commands);
}

// If this is the completion scripts' call, `baton __complete WORD...`, prints
// what may stand for the last word and returns true.
bool AnswerCompletion(const Flags& flags, int argc, const char* const* argv);

}  // namespace baton::cli

#endif  // BATON_CLI_INSTALL_COMMANDS_H_
