// The commands that look into a running server.
#ifndef BATON_CLI_INCIDENT_COMMANDS_H_
#define BATON_CLI_INCIDENT_COMMANDS_H_

#include "cli/command.h"

namespace baton::cli {

void AddIncidentCommands(Flags& root, Commands& commands);

}  // namespace baton::cli

#endif  // BATON_CLI_INCIDENT_COMMANDS_H_
