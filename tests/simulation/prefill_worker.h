// prefill_worker/prefill_service.cc in simulated time.
#ifndef BATON_TESTS_SIMULATION_PREFILL_WORKER_H_
#define BATON_TESTS_SIMULATION_PREFILL_WORKER_H_

#include <memory>

#include "tests/simulation/worker.h"

namespace baton::simulation {

std::unique_ptr<Worker> StartPrefillWorker(Context& context, Network& network,
                                           int node);

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_PREFILL_WORKER_H_
