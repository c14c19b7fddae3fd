// What drafts cost, and how near the dynamic budget comes to the best fixed
// one. It runs the engine in this process, on the checkpoint of
// bench/checkpoint.py.
//
// Random weights accept nothing at temperature 0. But a drafter samples with
// the target's noise, so a high temperature makes them agree: the benchmark
// imposes an acceptance rate by finding the temperature that gives it.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/log.h"
#include "engine/engine.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int32_t kDrafts = 3;
constexpr int32_t kPromptTokens = 32;
constexpr int32_t kContext = 1024;
constexpr int32_t kLearningSteps = 60;
constexpr int32_t kMeasuredSteps = 80;

struct Setting {
  int32_t drafts = 0;
  bool dynamic = false;
};

// What the measured parts of some waves of requests add up to.
struct Tally {
  double seconds = 0;
  double tokens = 0;
  double steps = 0;
  double drafts = 0;
  double first_drafts = 0;
  double first_drafts_accepted = 0;

  double speed() const { return tokens / seconds; }
  double step_seconds() const { return seconds / steps; }
  double acceptance() const { return first_drafts_accepted / first_drafts; }
};

// A batch of requests, which is measured from when each has about `skipped`
// tokens until it has about `counted` more. Seeds are fixed, so every setting
// sees the same tokens.
struct Wave {
  int32_t batch = 0;
  float temperature = 0;
  int32_t skipped = 0;
  int32_t counted = 0;
};

void RunWave(Engine& engine, int32_t vocab_size, const Wave& wave,
             Tally& tally) {
  const int64_t earlier = engine.stats().tokens_generated;
  std::vector<std::unique_ptr<Ticket>> tickets;
  for (int32_t i = 0; i < wave.batch; ++i) {
    Request request{.sampling = {.seed = static_cast<uint64_t>(i),
                                 .temperature = wave.temperature},
                    .max_tokens = kContext - kPromptTokens};
    for (int32_t k = 0; k < kPromptTokens; ++k) {
      request.prompt.push_back(static_cast<int32_t>(
          kernels::Mix64(i * kPromptTokens + k) % vocab_size));
    }
    tickets.push_back(engine.Submit(request, HandOff::kNone).value());
  }
  const auto await = [&](int64_t each) {
    for (;; std::this_thread::sleep_for(std::chrono::microseconds(50))) {
      const SchedulerStats stats = engine.stats();
      if (stats.tokens_generated - earlier >= each * wave.batch)
        return std::pair(stats, Clock::now());
      if (const absl::Status health =
              engine.CheckHealth(std::chrono::minutes(1));
          !health.ok()) {
        throw absl::BadStatusOrAccess(health);
      }
    }
  };
  const auto [before, start] = await(wave.skipped);
  const auto [after, end] = await(wave.skipped + wave.counted);
  tickets.clear();
  // Another engine may take over the runner, which must then be idle.
  while (engine.stats().pages.pinned > 0) std::this_thread::yield();

  const auto between = [](int64_t first, int64_t last) {
    return static_cast<double>(last - first);
  };
  const SpeculationStats& from = before.speculation;
  const SpeculationStats& to = after.speculation;
  tally.seconds += std::chrono::duration<double>(end - start).count();
  tally.tokens += between(before.tokens_generated, after.tokens_generated);
  tally.steps += between(from.request_steps, to.request_steps) / wave.batch;
  for (int32_t i = 0; i < kDrafts; ++i)
    tally.drafts += between(from.proposed[i], to.proposed[i]);
  tally.first_drafts += between(from.proposed[0], to.proposed[0]);
  tally.first_drafts_accepted += between(from.accepted[0], to.accepted[0]);
}

class Model {
 public:
  Model(const std::string& dir, const std::string& draft,
        kernels::Device& device)
      : device_(device) {
    const kernels::DeviceKind kind = device.info().kind;
    const Plan plan =
        MakePlan(dir,
                 {.kv_pages = 8192, .max_context = kContext, .draft = draft},
                 kind)
            .value();
    const bool on_gpu = kind == kernels::DeviceKind::kCuda;
    model_ = LoadedModel::Load(dir, plan, {.capture_graphs = on_gpu}, device)
                 .value();
  }

  // A dynamic budget learns for a while first, and is measured for long enough
  // to pay for its trials.
  Tally Run(Setting setting, const Wave& wave) {
    SchedulerOptions options = SchedulerOptionsFor(*model_);
    options.draft_tokens = setting.drafts;
    if (!setting.dynamic) options.step_costs.reset();
    Engine engine(*model_, device_, options);
    const auto run = [&](double steps) {
      Tally tally;
      while (tally.steps < steps)
        RunWave(engine, model_->plan().config.vocab_size, wave, tally);
      return tally;
    };
    if (!setting.dynamic) return run(1);
    run(wave.batch == 1 ? 3 * kLearningSteps : kLearningSteps);
    return run(kMeasuredSteps);
  }

 private:
  kernels::Device& device_;
  std::unique_ptr<LoadedModel> model_;
};

// It runs the same sampling code as the other temperatures.
constexpr float kColdest = 0.05f;

Wave WaveOf(int32_t batch, float temperature) {
  return {batch, temperature, 8, batch < 16 ? 128 : 40};
}

float TemperatureFor(Model& model, double rate) {
  float low = kColdest;
  float high = 50;
  for (int i = 0; rate > 0 && i < 7; ++i) {
    const float middle = std::sqrt(low * high);
    (model.Run({1}, {64, middle, 1, 12}).acceptance() < rate ? low : high) =
        middle;
  }
  return rate > 0 ? std::sqrt(low * high) : low;
}

// Returns the dynamic budget's least share of the best fixed setting. `off` has
// the speed at each batch size without a drafter.
double Sweep(Model& drafting, const std::map<int32_t, double>& off) {
  fmt::print(
      "| Acceptance | Batch | Off | 1 draft | 2 | 3 | Dynamic | Of the best | "
      "Drafts each |\n"
      "|---|---|---|---|---|---|---|---|---|\n");
  double least = 1;
  for (const double rate : {0.0, 0.3, 0.6, 0.9}) {
    const float temperature = TemperatureFor(drafting, rate);
    for (const auto& [batch, plain_speed] : off) {
      const Wave wave = WaveOf(batch, temperature);
      std::vector<double> speeds = {plain_speed};
      double seen = 0;
      for (int32_t drafts = 1; drafts <= kDrafts; ++drafts) {
        const Tally tally = drafting.Run({drafts}, wave);
        speeds.push_back(tally.speed());
        seen += tally.acceptance() / kDrafts;
      }
      const Tally dynamic = drafting.Run({kDrafts, true}, wave);
      const double share = dynamic.speed() / std::ranges::max(speeds);
      least = std::min(least, share);
      fmt::print("| {:.2f} | {} | {:.0f} | {:.0f} | {:.1f}% | {:.2f} |\n", seen,
                 batch, fmt::join(speeds, " | "), dynamic.speed(), 100 * share,
                 dynamic.drafts / dynamic.steps / batch);
      std::fflush(stdout);
    }
  }
  return least;
}

void Measure(const std::string& dir, const std::vector<int32_t>& batches,
             std::span<char*> drafters) {
  // The models take turns on one device, and so share its choice of algorithms.
  // Another choice can move a step by 2%.
  std::string error;
  std::unique_ptr<kernels::Device> device = kernels::OpenCudaDevice(0, error);
  if (device == nullptr) device = kernels::OpenCpuDevice(0);
  const Wave alone{.batch = 1, .skipped = 16, .counted = 100};
  double plain_step = 0;
  std::map<int32_t, double> off;
  {
    Model plain(dir, "none", *device);
    plain_step = plain.Run({}, alone).step_seconds();
    for (const int32_t batch : batches)
      off[batch] = plain.Run({}, WaveOf(batch, kColdest)).speed();
  }
  fmt::print("{}: a plain step at batch 1 takes {:.3f} ms\n",
             device->info().name, 1000 * plain_step);
  for (const char* name : drafters) {
    Model drafting(dir, name, *device);
    const double step = drafting.Run({kDrafts}, alone).step_seconds();
    fmt::print(
        "\n--draft {}: a step with {} drafts takes {:.3f} ms, or {:.3f} plain "
        "steps\n\n",
        name, kDrafts, 1000 * step, step / plain_step);
    const double least = Sweep(drafting, off);
    fmt::print(
        "\nTokens a second. The dynamic budget reached at least {:.1f}% of the "
        "best.\n",
        100 * least);
  }
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) try {
  std::vector<int32_t> batches;
  bool valid = argc > 3;
  for (const absl::string_view text :
       absl::StrSplit(valid ? argv[2] : "", ',')) {
    valid = valid && absl::SimpleAtoi(text, &batches.emplace_back()) &&
            batches.back() >= 1 &&
            batches.back() <= baton::EngineOptions().max_running;
  }
  if (!valid) {
    fmt::print(stderr,
               "Usage: speculation_bench MODEL BATCH[,BATCH...] DRAFTER...\n");
    return 2;
  }
  // It would warn of the drafters that are meant to fail.
  setenv("BATON_LOG_LEVEL", "error", /*overwrite=*/0);
  baton::InitLogging("speculation_bench");
  baton::Measure(argv[1], batches, std::span(argv, argc).subspan(3));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
