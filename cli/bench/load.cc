#include "cli/bench/load.h"

#include <utility>

#include "cli/bench/random.h"

namespace baton::bench {

Load PoissonLoad(const PoissonOptions& options, double rate,
                 PromptOptions prompts) {
  Random random(options.seed, 0);
  const auto draw = [&random](const Lengths& lengths) {
    return lengths.min + random.Below(lengths.max - lengths.min + 1);
  };
  prompts.block_tokens = options.prefix_tokens;
  Load load{.prompts = prompts};
  double now_ms = 0;
  for (int i = 0; i < options.count; ++i) {
    TraceRequest request{.line = i + 1,
                         .timestamp_ms = now_ms,
                         .input_length = draw(options.input),
                         .output_length = draw(options.output)};
    const int prefix = random.Below(options.prefixes);
    if (options.prefix_tokens > 0) request.hash_ids.push_back(prefix);
    load.requests.push_back(std::move(request));
    now_ms += 1000 * random.Exponential() / rate;
  }
  return load;
}

Load TraceLoad(std::vector<TraceRequest> trace, double speedup,
               const PromptOptions& prompts) {
  const double start_ms = trace.front().timestamp_ms;
  for (TraceRequest& request : trace) {
    request.timestamp_ms = (request.timestamp_ms - start_ms) / speedup;
  }
  return {std::move(trace), prompts};
}

}  // namespace baton::bench
