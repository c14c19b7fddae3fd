#include "router/placement.h"

#include <algorithm>
#include <tuple>

namespace baton::router {
namespace {

std::optional<int> ChoosePrefill(std::span<const Candidate> workers,
                                 const Candidate& decode,
                                 const Demand& demand) {
  std::optional<int> best;
  for (const int i : decode.linked) {
    // It samples the first token, so it needs room for one.
    if (!workers[i].usable || workers[i].max_context <= demand.prompt_tokens) {
      continue;
    }
    if (!best || workers[i].load < workers[*best].load) best = i;
  }
  return best;
}

std::optional<int> ChooseDecode(std::span<const Candidate> workers,
                                const Demand& demand) {
  const auto cost = [&](const Candidate& worker) {
    // If none is large enough, the refusal should quote the largest.
    const int64_t shortfall = std::max<int64_t>(
        0, demand.prompt_tokens + demand.output_tokens - worker.max_context);
    return std::tuple(shortfall, worker.linking && worker.linked.empty(),
                      worker.load, !ChoosePrefill(workers, worker, demand));
  };
  std::optional<int> best;
  for (int i = 0; i < std::ssize(workers); ++i) {
    if (workers[i].is_prefill || !workers[i].usable ||
        std::ranges::count(demand.tried, i) > 0) {
      continue;
    }
    if (!best || cost(workers[i]) < cost(workers[*best])) best = i;
  }
  return best;
}

}  // namespace

std::optional<Placement> Place(std::span<const Candidate> workers,
                               const Demand& demand) {
  const std::optional<int> decode = ChooseDecode(workers, demand);
  if (!decode) return std::nullopt;
  const std::optional<int> prefill =
      ChoosePrefill(workers, workers[*decode], demand);
  return Placement{
      .decode = *decode,
      .prefill = prefill,
      .prefill_unavailable =
          !prefill && std::ranges::any_of(workers, &Candidate::is_prefill)};
}

}  // namespace baton::router
