// One seed's deployment, traffic and faults, and what must hold at its end.
#ifndef BATON_TESTS_SIMULATION_SCENARIO_H_
#define BATON_TESTS_SIMULATION_SCENARIO_H_

#include <cstdint>

#include "tests/simulation/context.h"

namespace baton::simulation {

// Returns the paths taken. A broken rule is logged, and aborts the program.
Tally RunSeed(uint64_t seed, bool traced);

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_SCENARIO_H_
