// What every part of one simulated deployment shares.
#ifndef BATON_TESTS_SIMULATION_CONTEXT_H_
#define BATON_TESTS_SIMULATION_CONTEXT_H_

#include <fmt/core.h>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "common/log.h"
#include "engine/scheduler.h"
#include "kernels/portable.h"
#include "tests/simulation/clock.h"

namespace baton::simulation {

// Unlike <random>'s distributions, it gives the same values with any library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(kernels::Mix64(seed)) {}

  uint64_t Bits() { return kernels::Mix64(state_ += kernels::kGoldenGamma); }
  // Both ends included.
  int32_t Between(int32_t low, int32_t high) {
    return low + static_cast<int32_t>(Bits() % (high - low + 1));
  }
  Duration Between(Duration low, Duration high) {
    return low + Duration(Bits() % ((high - low).count() + 1));
  }
  bool OneIn(int32_t n) { return Bits() % n == 0; }

 private:
  uint64_t state_;
};

// Nodes are numbered: prefill workers, decode workers, and last the router.
struct Deployment {
  int workers() const { return prefill_workers + decode_workers; }
  int router() const { return workers(); }
  bool IsPrefill(int node) const { return node < prefill_workers; }
  std::string NameOf(int node) const {
    if (IsPrefill(node)) return fmt::format("prefill-{}", node);
    return node == router() ? "router"
                            : fmt::format("decode-{}", node - prefill_workers);
  }

  int prefill_workers = 0;
  int decode_workers = 0;
  SchedulerOptions prefill;
  SchedulerOptions decode;
  int32_t max_context = 0;
  Duration transfer_timeout{};
  std::function<Duration(const Step&)> step_cost;
  // The longest that a message and a read take while nothing is wrong.
  Duration latency{};
  Duration read_time{};
  // As over shared memory or CUDA IPC: a frozen or dead peer can still be read.
  bool one_sided_reads = false;
};

// How often each path was taken. The names are literals.
using Tally = std::map<std::string_view, int64_t>;

struct Context {
  // How long a thread that has been woken takes to run.
  Duration Jitter() { return random.Between(0us, random.OneIn(8) ? 5ms : 1ms); }

  // Counts a path, and tells of it when a seed is replayed.
  void Note(int node, std::string_view path) {
    ++tally[path];
    if (traced) Trace(fmt::format("{}: {}", deployment.NameOf(node), path));
  }
  void Trace(std::string_view text) const {
    if (traced) LogInfo("at {} us: {}", clock.now().count(), text);
  }

  // Ends the program, as a failed BATON_CHECK does, unless `holds`.
  template <typename... Args>
  void Require(bool holds, fmt::format_string<Args...> format,
               Args&&... args) const {
    if (holds) return;
    LogError("at {} us: {}", clock.now().count(),
             fmt::format(format, std::forward<Args>(args)...));
    std::abort();
  }

  Random random;
  const Deployment deployment;
  const bool traced = false;
  Clock clock;
  Tally tally;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_CONTEXT_H_
