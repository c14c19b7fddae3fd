// `baton scale` and `baton drain`.
#ifndef BATON_CLI_SCALE_COMMANDS_H_
#define BATON_CLI_SCALE_COMMANDS_H_

#include "cli/command.h"

namespace baton::cli {

void AddScaleCommands(Flags& root, Commands& commands);

}  // namespace baton::cli

#endif  // BATON_CLI_SCALE_COMMANDS_H_
