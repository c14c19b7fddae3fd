// decode_worker/decode_service.cc and prefill_links.cc in simulated time.
#ifndef BATON_TESTS_SIMULATION_DECODE_WORKER_H_
#define BATON_TESTS_SIMULATION_DECODE_WORKER_H_

#include <memory>

#include "tests/simulation/worker.h"

namespace baton::simulation {

// A prefill worker's address is the number of its node.
std::unique_ptr<Worker> StartDecodeWorker(Context& context, Network& network,
                                          int node);

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_DECODE_WORKER_H_
