// Sending a load on its schedule, whatever the server does.
#ifndef BATON_CLI_BENCH_REPLAY_H_
#define BATON_CLI_BENCH_REPLAY_H_

#include <cstdint>
#include <functional>

#include "cli/bench/endpoint.h"
#include "cli/bench/load.h"
#include "cli/bench/record.h"
#include "cli/bench/request.h"

namespace baton::bench {

// How far a run has come.
struct Tally {
  double elapsed = 0;
  int planned = 0;
  int open = 0;
  int answered = 0;  // Requests that have had a token.
  int completed = 0;
  int rejected = 0;
  int failed = 0;
  int64_t tokens = 0;  // As StreamReader counts them.
};

// Is called many times a second, and at the end. False interrupts the run.
using Observer = std::function<bool(const Tally&)>;

// A `max_concurrency` of 0 is no cap. Blocks the calling thread, and uses no
// other. No request is tried twice.
Recording Replay(const Endpoint& endpoint, const RequestWriter& writer,
                 const Load& load, int max_concurrency,
                 const Observer& observer);

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_REPLAY_H_
