// `baton autoscale`.
#ifndef BATON_CLI_SIZING_COMMANDS_H_
#define BATON_CLI_SIZING_COMMANDS_H_

#include "cli/command.h"

namespace baton::cli {

void AddSizingCommands(Flags& root, Commands& commands);

}  // namespace baton::cli

#endif  // BATON_CLI_SIZING_COMMANDS_H_
