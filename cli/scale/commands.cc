#include "cli/scale/commands.h"

namespace baton::cli {

void AddScaleCommands(Flags& /*root*/, Commands& /*commands*/) {}

}  // namespace baton::cli
