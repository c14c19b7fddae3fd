#include "cli/incident/commands.h"

namespace baton::cli {

void AddIncidentCommands(Flags& /*root*/, Commands& /*commands*/) {}

}  // namespace baton::cli
