// Runs a router, its workers and the transport between them under a simulated
// clock, with seeded faults. The scheduler, the page pool, the fleet, placement
// and the bookkeeping of a transfer are the real ones.
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <string>
#include <string_view>

#include "common/flags.h"
#include "common/log.h"
#include "tests/simulation/scenario.h"

namespace baton::simulation {
namespace {

// So many seeds take every one of these paths, or the simulation has gone soft.
constexpr int kEnoughSeeds = 200;
constexpr std::array kPaths = {
    "a bit flipped",
    "a cached prefix not sent",
    "a cancelled request read reused pages",
    "a hand-off of no pages",
    "a later group of layers",
    "a read timed out",
    "a second read mended it",
    "a window's past not sent",
    "an image was run",
    "cancelled under a read",
    "cancelled under a step in flight",
    "cannot link",
    "drafts accepted",
    "fallback: checksum",
    "fallback: no_link",
    "fallback: prefill",
    "fallback: timeout",
    "fallback: transport",
    "fault: broken stream",
    "fault: crash",
    "fault: freeze",
    "fault: partition",
    "fault: silent stream",
    "fault: slow route",
    "handed off",
    "merged runs",
    "pings went unanswered",
    "placed again",
    "preempted",
    "prefill was silent",
    "refused its predecessor's call",
    "request answered",
    "request cancelled",
    "request failed",
    "resumed in mid-stream",
    "scattered runs",
    "sign of life",
    "the lease ran out",
    "the lease was renewed",
    "the router found it silent",
    "two steps in flight",
    "whole pages were kept",
};

// Made beforehand, since a signal handler may not format it.
std::string how_to_replay;

void OnFailure(int) {
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, how_to_replay.data(), how_to_replay.size());
  _exit(1);
}

int Main(int argc, char** argv) {
  constexpr int kMost = std::numeric_limits<int>::max() / 2;
  int seeds = 400;
  int first = 0;
  int replayed = -1;
  Flags flags("simulation",
              "Checks a simulated deployment under seeded faults.");
  flags.Add("--seeds", seeds, 1, kMost, "How many seeds to run");
  flags.Add("--first-seed", first, 0, kMost, "The first of them");
  flags.Add("--seed", replayed, 0, 2 * kMost,
            "Run only this seed, and log what happens in it");
  if (const auto exit_code = flags.Parse(argc, argv)) return *exit_code;
  const bool traced = replayed >= 0;
  if (traced) {
    first = replayed;
    seeds = 1;
  }
  setenv("BATON_LOG_LEVEL", traced ? "info" : "error", /*replace=*/1);
  InitLogging("simulation");
  std::signal(SIGABRT, OnFailure);
  std::signal(SIGSEGV, OnFailure);

  Tally total;
  for (int seed = first; seed < first + seeds; ++seed) {
    how_to_replay = fmt::format(
        "seed {} failed; replay it with: {} --seed {}\n", seed, argv[0], seed);
    const Tally tally = RunSeed(seed, traced);
    if (!traced && seed < first + 4 && RunSeed(seed, false) != tally) {
      LogError("a second run of the seed went differently");
      std::abort();
    }
    for (const auto& [path, count] : tally) total[path] += count;
  }

  for (const auto& [path, count] : total)
    fmt::print("{:>10}  {}\n", count, path);
  for (const std::string_view path : kPaths) {
    if (seeds >= kEnoughSeeds && !total.contains(path)) {
      LogError("no seed reached this path: {}", path);
      return 1;
    }
  }
  fmt::print("seeds {} to {} passed\n", first, first + seeds - 1);
  return 0;
}

}  // namespace
}  // namespace baton::simulation

int main(int argc, char** argv) { return baton::simulation::Main(argc, argv); }
