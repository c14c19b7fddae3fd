// Chooses the workers for a request. Pure: no clock, no lock, no RPC.
#ifndef BATON_ROUTER_PLACEMENT_H_
#define BATON_ROUTER_PLACEMENT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace baton::router {

// What placement knows of one worker. Workers are named by their index.
struct Candidate {
  bool is_prefill = false;
  bool usable = false;
  int load = 0;  // Requests in flight.
  int max_context = 0;
  // Decode only: the prefill workers that it can pull from.
  std::vector<int> linked;
  // Decode only: a first attempt at a link is under way.
  bool linking = false;
};

struct Demand {
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 1;  // The least that the context must have room for.
  std::vector<int> tried;     // Decode workers that have turned it away.
};

struct Placement {
  int decode = 0;
  std::optional<int> prefill;
  // There are prefill workers, but none that this request can use.
  bool prefill_unavailable = false;
};

// The least loaded usable decode worker, and the least loaded prefill worker
// linked to it. Ties go to a decode worker that need not prefill by itself, and
// then to the first. One that is too small for the request, or still waits for
// its first link, is a last resort. Empty if no untried one is usable.
std::optional<Placement> Place(std::span<const Candidate> workers,
                               const Demand& demand);

}  // namespace baton::router

#endif  // BATON_ROUTER_PLACEMENT_H_
