// What a run sends, and when.
#ifndef BATON_CLI_BENCH_LOAD_H_
#define BATON_CLI_BENCH_LOAD_H_

#include <cstdint>
#include <vector>

#include "cli/bench/trace.h"

namespace baton::bench {

struct Load {
  std::vector<TraceRequest> requests;  // In order; the first arrives at 0.
  PromptOptions prompts;
};

// Lengths are drawn evenly from [min, max].
struct Lengths {
  int min = 1;
  int max = 1;
};

struct PoissonOptions {
  int count = 1;
  Lengths input;
  Lengths output;
  // Each prompt begins with one of `prefixes` runs of this many tokens.
  int prefix_tokens = 0;
  int prefixes = 1;
  uint64_t seed = 0;  // For arrivals and lengths; `prompts` has its own.
};

// At an infinite rate everything arrives at once.
Load PoissonLoad(const PoissonOptions& options, double rate,
                 PromptOptions prompts);

// `trace` is as ReadTrace returns it.
Load TraceLoad(std::vector<TraceRequest> trace, double speedup,
               const PromptOptions& prompts);

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_LOAD_H_
