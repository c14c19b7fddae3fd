// Draft logits against those of an independent rendering in PyTorch, which
// tests/speculation/make_fixtures.py recorded.
#include "engine/speculation/drafter.h"

#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/json.h"
#include "engine/model_parts.h"
#include "engine/step_limits.h"
#include "engine/step_runner.h"

namespace baton {
namespace {

using kernels::Rows;

constexpr char kFixtures[] = "tests/fixtures/drafts/";
constexpr int32_t kDepth = 3;

// Copies out the logits and token of each draft that a real drafter makes.
class Spy final : public Drafter {
 public:
  struct Seen {
    float* logits;
    kernels::SampleResult* result;
  };

  Spy(const Drafter& drafter, int32_t vocab_size, kernels::Device& device,
      DeviceArena& arena)
      : drafter_(drafter), device_(device) {
    for (Seen& draft : seen_) {
      draft = {arena.HostArray<float>(vocab_size),
               arena.HostArray<kernels::SampleResult>(1)};
    }
  }

  const Seen& seen(int32_t number) const { return seen_[number]; }

  Rows states() const override { return drafter_.states(); }
  void Propose(kernels::Ops& ops, const kernels::Batch& batch,
               const kernels::SampleArgs& sampling) const override {
    drafter_.Propose(ops, batch, sampling);
    const Seen& to = seen_[batch.look_ahead];
    device_.Download(sampling.logits.data, to.logits,
                     sizeof(float) * sampling.logits.cols);
    device_.Download(sampling.results, to.result, sizeof(*to.result));
  }
  void SeeLayer(kernels::Ops& ops, int32_t layer, Rows input) const override {
    drafter_.SeeLayer(ops, layer, input);
  }
  void CatchUp(kernels::Ops& ops, const kernels::Batch& batch,
               Rows hidden) const override {
    drafter_.CatchUp(ops, batch, hidden);
  }

 private:
  const Drafter& drafter_;
  kernels::Device& device_;
  Seen seen_[kDepth];
};

void RunStep(StepRunner& runner, const Step& step) {
  runner.Launch(step);
  ASSERT_TRUE(runner.Collect(std::chrono::minutes(1)).value());
}

// The root mean square of each draft's error, over that of its logits. It stops
// after a draft whose token differs, since the next then has another input.
std::vector<double> Errors(const Json& expected, const std::string& dtype,
                           kernels::Device& device) {
  const std::string model = std::string(kFixtures) + "target";
  const auto name = expected["draft"].get<std::string>();
  const Plan plan = MakePlan(model,
                             {.dtype = dtype,
                              .chunk_tokens = 64,
                              .max_context = 60,
                              .max_running = 1,
                              .draft = name == "mtp" ? name : kFixtures + name},
                             device.info().kind)
                        .value();
  const Checkpoints checkpoints = Checkpoints::Open(model, plan.draft).value();
  DeviceArena arena(device);
  const ModelParts parts =
      ModelParts::Load(plan, checkpoints, LimitsOf(plan), &arena).value();
  const Spy spy(*parts.drafter, plan.config.vocab_size, device, arena);
  StepRunner runner(plan, device, *parts.decoder, &spy, arena);
  EXPECT_TRUE(device.Prepare(WorkloadOf(plan))) << device.error();
  CacheBinder binder(
      plan.layout,
      arena.Array<std::byte>(plan.layout.page_bytes * plan.PagesPerRequest()));
  parts.decoder->AttachCache(binder);
  parts.drafter->AttachCache(binder);

  const auto tokens = expected["tokens"].get<std::vector<int32_t>>();
  const auto known = static_cast<int32_t>(tokens.size()) - 1;
  std::vector<int32_t> pages(plan.PagesPerRequest());
  std::iota(pages.rbegin(), pages.rend(), 0);
  // In two chunks, so that the state is carried from one to the next.
  const int32_t first = (known + 1) / 2;
  RunStep(runner, {{{.rows = first,
                     .reach = first,
                     .tokens = tokens,
                     .new_pages = pages}}});
  if (known > first)
    RunStep(runner, {{{.rows = known - first, .reach = known}}});
  RunStep(runner, {{{.rows = 1,
                     .reach = known + 1 + kDepth,
                     .sampling = kernels::SampleParams{},
                     .drafts = true,
                     .end = plan.max_context}},
                   {kDepth, kDepth}});

  std::vector<double> errors;
  for (int32_t number = 0; number < kDepth; ++number) {
    const auto logits = expected["logits"][number].get<std::vector<double>>();
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < logits.size(); ++i) {
      error += std::pow(spy.seen(number).logits[i] - logits[i], 2);
      size += std::pow(logits[i], 2);
    }
    errors.push_back(std::sqrt(error / size));
    if (spy.seen(number).result->token != expected["drafts"][number]) {
      EXPECT_NE(dtype, "float32") << "draft " << number << " is another token";
      break;
    }
  }
  return errors;
}

std::vector<Json> Cases() {
  std::vector<Json> cases;
  std::ifstream file(std::string(kFixtures) + "logits.jsonl");
  for (std::string line; std::getline(file, line);)
    cases.push_back(ParseJson(line).value());
  EXPECT_EQ(cases.size(), 12);
  return cases;
}

// About eight times the rounding of one bfloat16 value.
constexpr double kBFloat16Error = 0.03;

TEST(Drafter, LogitsMatchPyTorchOnTheCpu) {
  for (const Json& expected : Cases()) {
    for (const auto& [dtype, limit] :
         {std::pair{"float32", 1e-4}, {"bfloat16", kBFloat16Error}}) {
      for (const double error :
           Errors(expected, dtype, *kernels::OpenCpuDevice(1))) {
        EXPECT_LT(error, limit) << expected["draft"] << " in " << dtype
                                << " after " << expected["tokens"];
      }
    }
  }
}

TEST(Drafter, LogitsMatchPyTorchOnTheGpu) {
  if (kernels::CountCudaDevices() == 0) GTEST_SKIP() << "no GPU";
  for (const Json& expected : Cases()) {
    std::string failure;
    for (const double error :
         Errors(expected, "bfloat16", *kernels::OpenCudaDevice(0, failure))) {
      EXPECT_LT(error, kBFloat16Error)
          << expected["draft"] << " after " << expected["tokens"];
    }
  }
}

}  // namespace
}  // namespace baton
