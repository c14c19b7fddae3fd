#include "cli/sizing/commands.h"

namespace baton::cli {

void AddSizingCommands(Flags& /*root*/, Commands& /*commands*/) {}

}  // namespace baton::cli
