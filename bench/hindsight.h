// Searches for the cheapest schedule that serves a known load well enough.
#ifndef BATON_BENCH_HINDSIGHT_H_
#define BATON_BENCH_HINDSIGHT_H_

#include <optional>
#include <vector>

#include "bench/sweep.h"

namespace baton::bench {

inline constexpr double kSlotSeconds = 15;

// The workers that are ready in each slot. Each is started just in time.
using Schedule = sizing::ByRole<std::vector<int>>;

struct Hindsight {
  Schedule schedule;
  Replayed outcome;
};

// Every schedule is judged by simulating it, about `runs` times in all. Empty
// if none had kWantedShare of the requests on time.
std::optional<Hindsight> SearchHindsight(const Scenario& scenario, int runs);

}  // namespace baton::bench

#endif  // BATON_BENCH_HINDSIGHT_H_
