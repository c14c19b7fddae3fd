#include "router/placement.h"

#include <algorithm>
#include <tuple>

namespace baton::router {
namespace {

// Each request on a worker is priced at about a step, which spreads them.
constexpr double kSecondsPerRequest = 0.005;
// A request that finds no seat or no pages waits for another to finish.
constexpr double kSecondsForRoom = 2;
// Computing a token again also delays the prompts that come after it. On a
// production trace, less loses reuse and more loses goodput.
constexpr double kWorkWeight = 8;

double Seconds(int64_t tokens, double tokens_per_second) {
  return static_cast<double>(tokens) / tokens_per_second;
}

// One way to get a prompt's pages onto a decode worker.
struct Route {
  std::optional<int> prefill;
  int computer = 0;
  int64_t uncached_tokens = 0;
  double seconds = 0;
  double cost = 0;
  bool unlike = false;  // In numerics, to what the request began with.
};

bool IsUnlike(const Candidate& worker, const Demand& demand) {
  return demand.weights && worker.numerics != demand.numerics;
}

bool HasSameModel(const Candidate& worker, const Demand& demand) {
  return worker.weights == demand.weights &&
         (worker.config.empty() || demand.config.empty() ||
          worker.config == demand.config);
}

bool CanServe(const Candidate& worker, const Demand& demand) {
  return worker.usable && Supports(worker, demand.feature);
}

// It delays no other prompt, so it weighs no more than its time.
double SecondsToRestore(const Candidate& worker, const Option& option) {
  return Seconds(option.host_tokens, worker.restored_tokens_per_second);
}

Route ComputeOn(const Candidate& worker, const Option& option,
                const Demand& demand) {
  // The last token is always run.
  const int64_t tokens =
      std::max<int64_t>(1, demand.prompt_tokens - option.cached_tokens);
  const double work = Seconds(tokens, worker.tokens_per_second);
  const double wait = Delay(worker) + SecondsToRestore(worker, option);
  return {.computer = option.worker,
          .uncached_tokens = tokens,
          .seconds = wait + work,
          .cost = wait + kWorkWeight * work,
          .unlike = IsUnlike(worker, demand)};
}

// `remotes` are the ways to compute the prompt on a prefill worker.
Route BestRoute(const Candidate& decode, const Option& option,
                std::span<const Route> remotes, const Demand& demand) {
  const int64_t lacking = demand.prompt_tokens - option.cached_tokens;
  std::optional<Route> best;
  for (Route route : remotes) {
    const auto link = decode.links.find(route.computer);
    if (link == decode.links.end()) continue;
    const double extra = SecondsToRestore(decode, option) +
                         Seconds(lacking, link->second) +
                         decode.load * kSecondsPerRequest;
    route.prefill = route.computer;
    route.seconds += extra;
    route.cost += extra;
    if (!best || std::tie(route.unlike, route.cost) <
                     std::tie(best->unlike, best->cost)) {
      best = route;
    }
  }
  if (best && lacking >= decode.local_prefill_tokens) return *best;
  Route local = ComputeOn(decode, option, demand);
  // It holds up that worker's streams, and so is no better than a hand-off.
  if (!best && !remotes.empty()) local.cost += kSecondsPerRequest / 2;
  // The decode worker decides by what it really holds, and may yet want one.
  if (best) local.prefill = best->prefill;
  return local;
}

double SecondsForRoom(const Candidate& decode, int64_t new_tokens) {
  const double queued = std::max(0.0, decode.load + 1.0 - decode.max_running) /
                        decode.max_running;
  const bool waits = queued > 0 || new_tokens > decode.free_tokens;
  return waits ? kSecondsForRoom * (1 + queued) : 0;
}

}  // namespace

std::shared_ptr<const PromptPages> PagesOf(
    std::string_view salt, std::span<const int32_t> prompt, int page_size,
    std::span<const PromptImage> images) {
  if (page_size <= 0) return nullptr;
  std::vector<PrefixKey> keys;
  ExtendPrefixKeys(salt, prompt, images, page_size, keys);
  auto pages = std::make_shared<PromptPages>();
  pages->page_size = page_size;
  pages->ids.resize(keys.size());
  std::ranges::transform(keys, pages->ids.begin(), IdOf);
  return pages;
}

Feature NewestFeature(bool grammar, bool prompt_logprobs,
                      std::span<const PromptImage> images) {
  int largest = 0;
  for (const PromptImage& image : images) {
    largest = std::max(largest, image.end - image.begin);
  }
  if (largest > 0) return {3, "a request with images", largest};
  if (grammar) return {2, "constrained output (grammar)"};
  if (prompt_logprobs) return {2, "prompt_logprobs"};
  return {};
}

bool Supports(const Candidate& worker, const Feature& feature) {
  return worker.protocol_version >= feature.protocol_version &&
         worker.max_image_tokens >= feature.image_tokens;
}

double Delay(const Candidate& worker) {
  return Seconds(worker.backlog, worker.tokens_per_second) +
         worker.load * kSecondsPerRequest;
}

std::optional<Placement> Place(std::span<const Candidate> workers,
                               std::span<const Option> options,
                               const Demand& demand) {
  std::vector<Route> remotes;
  for (const Option& option : options) {
    const Candidate& worker = workers[option.worker];
    // It samples the first token, so it needs room for one.
    if (worker.is_prefill && CanServe(worker, demand) &&
        worker.max_context > demand.prompt_tokens) {
      remotes.push_back(ComputeOn(worker, option, demand));
    }
  }

  std::optional<Placement> best;
  std::tuple<int64_t, bool, bool, bool, double, bool> best_rank;
  for (const Option& option : options) {
    const Candidate& decode = workers[option.worker];
    // If none is large enough, the refusal should quote the largest.
    const int64_t shortfall = std::max<int64_t>(
        0, demand.prompt_tokens + demand.output_tokens - decode.max_context);
    const bool fits = demand.open_ended
                          ? decode.max_context > demand.prompt_tokens
                          : shortfall == 0;
    if (decode.is_prefill || !CanServe(decode, demand) ||
        std::ranges::count(demand.tried, option.worker) > 0 ||
        (demand.weights && (!HasSameModel(decode, demand) || !fits))) {
      continue;
    }
    const Route route = BestRoute(decode, option, remotes, demand);
    const int64_t new_tokens =
        demand.prompt_tokens - option.cached_tokens + option.host_tokens;
    const double room = SecondsForRoom(decode, new_tokens);
    const bool unlike = route.unlike || IsUnlike(decode, demand);
    const bool full = decode.load >= decode.max_load;
    const bool linking = decode.linking > 0 && decode.links.empty();
    const std::tuple rank(shortfall, unlike, full, linking, route.cost + room,
                          !route.prefill);
    if (best && rank >= best_rank) continue;
    best_rank = rank;
    best = {.decode = option.worker,
            .prefill = route.prefill,
            .compromise = shortfall > 0 || unlike || full || linking ||
                          (!route.prefill && !decode.links.empty()),
            .overloaded = full,
            .seconds = route.seconds + room,
            .computer = route.computer,
            .uncached_tokens = route.uncached_tokens,
            .new_tokens = new_tokens};
  }
  if (!best) return best;
  best->pages = demand.pages;
  best->prefill_unavailable =
      !best->prefill && std::ranges::any_of(workers, &Candidate::is_prefill);
  return best;
}

}  // namespace baton::router
