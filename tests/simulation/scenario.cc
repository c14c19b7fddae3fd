#include "tests/simulation/scenario.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "engine/cache/bound.h"
#include "tests/simulation/client.h"
#include "tests/simulation/cluster.h"

namespace baton::simulation {
namespace {

constexpr int32_t kPageSize = 16;
constexpr int32_t kLongestPrompt = 6 * kPageSize;
constexpr int32_t kLongestOutput = 40;
constexpr int32_t kLongestImage = 30;
constexpr int kBursts = 6;
// Longer than every timeout, and than all the work of a run.
constexpr Duration kHang = 120s;
// For a broken link to be noticed and made again: the longest back-off, and an
// attempt that runs into --transfer-timeout.
constexpr Duration kRelinking = 10s;

SchedulerOptions ChooseOptions(Random& random, int32_t max_context,
                               SchedulerOptions options) {
  options.chunk_tokens = random.Between(5, 70);
  options.max_running = random.Between(1, 10);
  options.pool_pages = static_cast<int32_t>(PageBound(
                           options.layout, max_context, options.reach())) +
                       random.Between(0, 16);
  return options;
}

Deployment ChooseDeployment(Random random) {
  Deployment deployment{.prefill_workers = random.Between(1, 2),
                        .decode_workers = random.Between(1, 3),
                        .max_context = kLongestPrompt + kLongestOutput};
  const int32_t drafts = random.OneIn(2) ? 0 : random.Between(1, 6);
  const int32_t window = random.OneIn(3) ? random.Between(1, 40) : 0;
  const SchedulerOptions model{
      .layout = ModelLayout(kPageSize, window),
      .draft_tokens = drafts,
      .drafter_keeps_state = drafts > 1,
      .whole_image_tokens = random.OneIn(2) ? kLongestImage : 0,
      .image_fill_token = kFillToken};
  deployment.prefill = ChooseOptions(random, deployment.max_context, model);
  deployment.decode = ChooseOptions(random, deployment.max_context, model);
  deployment.decode.local_prefill_tokens = random.OneIn(3) ? 20 : 0;
  deployment.transfer_timeout = random.Between(1s, 4s);
  const Duration row = random.Between(50us, random.OneIn(3) ? 8ms : 1ms);
  deployment.step_cost = [row](const Step& step) {
    Duration cost = 4ms;
    for (const StepEntry& entry : step.entries) cost += entry.rows * row;
    return cost;
  };
  deployment.latency = random.Between(100us, 8ms);
  deployment.read_time = random.Between(100us, random.OneIn(2) ? 150ms : 5ms);
  deployment.one_sided_reads = random.OneIn(2);
  return deployment;
}

// From a few families of prompts, so that prefixes are shared.
v1::TokenRequest ChooseRequest(Random& random) {
  v1::TokenRequest request;
  const int32_t length =
      random.OneIn(3)
          ? kPageSize * random.Between(1, kLongestPrompt / kPageSize)
          : random.Between(1, kLongestPrompt);
  const int32_t family = random.Between(1, 4);
  for (int32_t i = 0; i < length; ++i) {
    request.add_prompt(i * family % kVocabulary);
  }
  if (random.OneIn(2)) {
    const int32_t position = random.Between(0, length - 1);
    request.set_prompt(position, random.Between(0, kVocabulary - 1));
  }
  // The same places in a family, for one of two pictures.
  const int32_t first = 11 * family;
  const int32_t tokens = kLongestImage / family;
  if (first + tokens <= length && random.OneIn(3)) {
    v1::PromptImage& image = *request.add_images();
    image.set_first_token(first);
    image.set_tokens(tokens);
    image.set_pixels(random.OneIn(2) ? "one" : "two");
    for (int32_t i = 0; i < tokens; ++i)
      request.set_prompt(first + i, kPlaceholder);
  }
  request.set_max_tokens(
      random.Between(1, random.OneIn(2) ? kLongestOutput : 4));
  request.set_min_tokens(random.Between(0, request.max_tokens()));
  request.add_stop_token_ids(random.Between(0, kVocabulary - 1));
  return request;
}

class Scenario {
 public:
  Scenario(uint64_t seed, bool traced)
      : context_{.random = Random(seed),
                 .deployment = ChooseDeployment(Random(~seed)),
                 .traced = traced},
        cluster_(context_),
        clients_(context_, cluster_) {}

  Tally Run(bool with_faults) {
    Await("the fleet to be ready",
          [&] { return cluster_.router().fleet().healthy(); });
    for (int i = 0; i < kBursts; ++i) Burst(with_faults);
    Settle();
    if (with_faults) {
      // Whatever happened, it is as good as new afterwards.
      RunFor(kRelinking);
      const int64_t before = Mishaps();
      Burst(/*with_faults=*/false);
      Settle();
      context_.Require(
          Mishaps() == before,
          "a fallback, mismatch or failure after the faults passed");
    } else {
      context_.Require(Mishaps() == 0,
                       "a fallback, mismatch or failure without any fault");
    }
    return context_.tally;
  }

 private:
  // Faults come while the burst's requests are under way.
  void Burst(bool with_faults) {
    Random& random = context_.random;
    const Duration length = random.Between(10ms, 800ms);
    for (int i = random.Between(3, 14); i > 0; --i) {
      context_.clock.After(random.Between(0us, length), [this, &random] {
        std::optional<Duration> patience;
        if (random.OneIn(5)) patience = random.Between(0us, 400ms);
        clients_.Send(ChooseRequest(random), patience);
      });
    }
    for (int i = with_faults ? random.Between(0, 4) : 0; i > 0; --i) {
      context_.clock.After(random.Between(0us, length),
                           [this] { cluster_.InjectFault(); });
    }
    RunFor(length + random.Between(1ms, random.OneIn(3) ? 6s : 1s));
  }

  void Settle() {
    Await("every request to end", [&] { return clients_.waiting() == 0; });
    RunFor(cluster_.faults_end() - context_.clock.now());
    Await("every page to come back", [&] { return cluster_.idle(); });
  }

  void RunFor(Duration length) {
    const Time end = context_.clock.now() + length;
    while (context_.clock.now() < end) cluster_.RunNext();
  }

  void Await(std::string_view what, const std::function<bool()>& done) {
    const Time deadline = context_.clock.now() + kHang;
    while (!done()) {
      context_.Require(context_.clock.now() < deadline,
                       "a hang: waited in vain for {}", what);
      cluster_.RunNext();
    }
  }

  int64_t Mishaps() const {
    int64_t sum = 0;
    for (const auto& [path, count] : context_.tally) {
      if (path.starts_with("fallback") || path == "checksum mismatch" ||
          path == "request failed") {
        sum += count;
      }
    }
    return sum;
  }

  Context context_;
  Cluster cluster_;
  Clients clients_;
};

}  // namespace

// Every fourth seed has no fault. Clients cancel in all of them.
Tally RunSeed(uint64_t seed, bool traced) {
  return Scenario(seed, traced).Run(/*with_faults=*/seed % 4 != 0);
}

}  // namespace baton::simulation
