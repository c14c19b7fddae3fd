// The engine on the real CPU back end, with the graphs that only a GPU uses in
// service.
#include "engine/engine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>

#include "common/status.h"
#include "engine/testing/requests.h"

namespace baton {
namespace {

constexpr char kModel[] = "tests/fixtures/qwen3";

class RunningEngine {
 public:
  struct Settings {
    std::string model = kModel;
    bool graphs = false;
    EngineOptions options = {.kv_pages = 64, .max_running = 7};
    std::function<void(kernels::Device&)> before_start = [](kernels::Device&) {
    };
    std::optional<StepCosts> step_costs;  // In place of the measured ones.
  };

  explicit RunningEngine(
      const Settings& settings,
      std::unique_ptr<kernels::Device> device = kernels::OpenCpuDevice(1))
      : device_(std::move(device)),
        model_(LoadedModel::Load(settings.model,
                                 MakePlan(settings.model, settings.options,
                                          device_->info().kind)
                                     .value(),
                                 {.capture_graphs = settings.graphs}, *device_)
                   .value()) {
    settings.before_start(*device_);
    SchedulerOptions options = SchedulerOptionsFor(*model_);
    if (settings.step_costs) options.step_costs = settings.step_costs;
    engine_.emplace(*model_, *device_, std::move(options));
  }

  Engine* operator->() { return &*engine_; }

 private:
  std::unique_ptr<kernels::Device> device_;
  std::unique_ptr<LoadedModel> model_;
  std::optional<Engine> engine_;
};

TEST(Engine, PaddedGraphsGiveTheSameBitsAsSingleRequests) {
  RunningEngine with_graphs({.graphs = true});
  RunningEngine without({.graphs = false});
  std::vector<std::unique_ptr<Ticket>> tickets(9);
  for (int32_t i = 0; i < 9; ++i) {
    tickets[i] = with_graphs->Submit(RequestNumber(i), HandOff::kNone).value();
  }
  for (int32_t i = 0; i < 9; ++i) {
    const Output output = Collect(*tickets[i]);
    EXPECT_EQ(std::ssize(output), RequestNumber(i).max_tokens);
    EXPECT_EQ(
        output,
        Collect(*without->Submit(RequestNumber(i), HandOff::kNone).value()));
    for (const auto& [id, logprob] : output)
      EXPECT_TRUE(id != ' ' && id != 'e');
  }
}

// A prompt that is scored takes every row through the last layer, and one that
// is not takes only the row that samples.
TEST(Engine, PromptsInGraphsOrWithScoresChangeNoBit) {
  constexpr int32_t kRequests = 6;
  for (const char* name :
       {"qwen3", "qwen3_moe", "deepseek_v32", "gemma4_moe"}) {
    const auto serve = [&](bool graphs, bool scores) {
      RunningEngine engine(
          {.model = std::string("tests/fixtures/") + name,
           .graphs = graphs,
           .options = {.kv_pages = 200, .chunk_tokens = 40, .max_running = 4}});
      std::vector<std::unique_ptr<Ticket>> tickets(kRequests);
      for (int32_t i = 0; i < kRequests; ++i) {
        Request request = RequestNumber(3 * i);
        request.max_tokens = 4 + i;
        request.scores_prompt = scores;
        tickets[i] = engine->Submit(request, HandOff::kNone).value();
      }
      std::vector<Output> outputs(kRequests);
      for (int32_t i = 0; i < kRequests; ++i) outputs[i] = Collect(*tickets[i]);
      return outputs;
    };
    const std::vector<Output> expected =
        serve(/*graphs=*/false, /*scores=*/true);
    EXPECT_EQ(serve(/*graphs=*/true, /*scores=*/true), expected) << name;
    EXPECT_EQ(serve(/*graphs=*/true, /*scores=*/false), expected) << name;
  }
}

TEST(Engine, MaskedStepsMixWithGraphsAndDrafts) {
  const auto serve = [](const char* draft, bool graphs) {
    RunningEngine engine({.model = "tests/fixtures/drafts/target",
                          .graphs = graphs,
                          .options = {.kv_pages = 64,
                                      .max_running = 7,
                                      .draft = draft,
                                      .draft_budget = "fixed"}});
    std::vector<std::unique_ptr<Ticket>> tickets;
    for (int32_t i = 0; i < 10; ++i) {
      Request request = RequestNumber(i);
      if (i % 2 == 0) request.constraint = std::make_shared<SumConstraint>();
      tickets.push_back(engine->Submit(request, HandOff::kNone).value());
    }
    std::vector<Output> outputs;
    for (const auto& ticket : tickets) outputs.push_back(Collect(*ticket));
    return outputs;
  };
  const std::vector<Output> plain = serve("none", /*graphs=*/false);
  for (size_t i = 0; i < plain.size(); i += 2) {
    SumConstraint check;
    for (const auto& [token, logprob] : plain[i])
      ASSERT_TRUE(check.Advance(token));
  }
  EXPECT_EQ(serve("none", /*graphs=*/true), plain);
  EXPECT_EQ(serve("mtp", /*graphs=*/true), plain);
}

// So many rows are verified at first that their logits are made in slices.
TEST(Engine, DraftsInPaddedGraphsChangeNoBit) {
  const std::string model = "tests/fixtures/drafts/target";
  constexpr int32_t kRequests = 20;
  const auto serve = [&](const EngineOptions& options, bool graphs) {
    RunningEngine engine(
        {.model = model, .graphs = graphs, .options = options});
    std::vector<std::unique_ptr<Ticket>> tickets(kRequests);
    for (int32_t i = 0; i < kRequests; ++i) {
      Request request = RequestNumber(i % 5);
      request.sampling.seed = i;
      request.max_tokens = 20 + i;
      request.min_tokens = i;
      request.stop_tokens = {'a' + i};
      tickets[i] = engine->Submit(request, HandOff::kNone).value();
    }
    std::vector<Output> outputs(kRequests);
    for (int32_t i = 0; i < kRequests; ++i) outputs[i] = Collect(*tickets[i]);
    // What a dynamic budget verifies depends on the clock, after its first
    // step.
    const SpeculationStats drafts = engine->stats().speculation;
    EXPECT_EQ((options.draft_budget == "fixed" ? drafts.accepted
                                               : drafts.proposed)[0] > 0,
              options.draft != "none");
    return outputs;
  };
  EngineOptions options = {.kv_pages = 200, .max_running = kRequests};
  const std::vector<Output> expected = serve(options, /*graphs=*/false);
  for (const auto& [draft, tokens, budget] :
       {std::tuple{"mtp", 16, "fixed"},
        {"tests/fixtures/drafts/eagle3", 3, "dynamic"},
        {"ngram", 2, "fixed"}}) {
    options.draft = draft;
    options.draft_tokens = tokens;
    options.draft_budget = budget;
    EXPECT_EQ(serve(options, /*graphs=*/true), expected) << draft;
  }
}

// Under these costs a step may have 16 rows and no more, so the requests share
// fewer rows than they have drafts.
TEST(Engine, ARaggedBudgetChangesNoBit) {
  constexpr int32_t kRequests = 7;
  RunningEngine::Settings settings = {
      .model = "tests/fixtures/drafts/target",
      .graphs = true,
      .options = {.kv_pages = 200, .max_running = kRequests}};
  int ragged_steps = 0;
  const auto serve = [&] {
    std::string error;
    std::unique_ptr<kernels::Device> gpu = kernels::OpenCudaDevice(0, error);
    RunningEngine engine(settings,
                         gpu ? std::move(gpu) : kernels::OpenCpuDevice(1));
    std::vector<std::unique_ptr<Ticket>> tickets(kRequests);
    for (int32_t i = 0; i < kRequests; ++i) {
      Request request = RequestNumber(i);
      request.max_tokens = 300;
      tickets[i] = engine->Submit(request, HandOff::kNone).value();
    }
    std::vector<Output> outputs(kRequests);
    outputs[0] = Collect(*tickets[0], [&] {
      const StepLoad load = engine->stats().speculation.latest;
      ragged_steps +=
          load.drafts.budget % std::max(load.requests, 1) != 0 ? 1 : 0;
    });
    for (int32_t i = 1; i < kRequests; ++i) outputs[i] = Collect(*tickets[i]);
    return outputs;
  };
  const std::vector<Output> expected = serve();
  settings.options.draft = "mtp";
  settings.step_costs = StepCosts(
      {.verify = {{1, 1e-3}, {16, 1e-3}, {32, 1e3}}, .draft = {{1, 0}}});
  EXPECT_EQ(serve(), expected);
  EXPECT_GT(ragged_steps, 0);
}

TEST(Engine, RefusesWhatItCannotRunByName) {
  const std::pair<Request, std::string> cases[] = {
      {{.max_tokens = 1}, "prompt is empty"},
      {{.prompt = {267}, .max_tokens = 1}, "token id 267"},
      {{.prompt = {-1}, .max_tokens = 1}, "token id -1"},
      {{.prompt = {1}}, "max_tokens"},
      {{.prompt = {1}, .max_tokens = 1023}, "context of 1023"},
      {{.prompt = {1}, .max_tokens = INT32_MAX}, "context of 1023"},
      {{.prompt = {1}, .max_tokens = 1, .stop_tokens = {999}},
       "stop_token_ids"},
      {{.prompt = {1}, .sampling = {.top_p = 0}, .max_tokens = 1}, "top_p"},
      {{.prompt = {1}, .sampling = {.top_logprobs = 21}, .max_tokens = 1},
       "top_logprobs"},
      {{.prompt = {1}, .sampling = {.presence_penalty = NAN}, .max_tokens = 1},
       "presence_penalty"}};
  RunningEngine engine(RunningEngine::Settings{});
  for (const auto& [request, cause] : cases) {
    const absl::Status status =
        engine->Submit(request, HandOff::kNone).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << cause;
    EXPECT_NE(MessageOf(status).find(cause), std::string::npos) << status;
  }
}

TEST(Engine, TheLongestRequestFitsThePool) {
  RunningEngine engine(RunningEngine::Settings{});
  const Request request{.prompt = std::vector<int32_t>(1000, 'a'),
                        .max_tokens = 23};
  EXPECT_EQ(Collect(*engine->Submit(request, HandOff::kNone).value()).size(),
            23);
  EXPECT_EQ(engine->stats().pages.pinned, 0);
}

TEST(Engine, ExportsTheLastChunkByLayerGroup) {
  RunningEngine engine({.options = {.kv_pages = 200, .chunk_tokens = 4096}});
  const auto ticket = engine
                          ->Submit({.prompt = std::vector<int32_t>(2100, 'a'),
                                    .first_exported_page = 2},
                                   HandOff::kExport)
                          .value();
  std::vector<std::array<int64_t, 3>> announced;
  for (bool last = false; !last;) {
    const Update update = ticket->Wait(std::chrono::minutes(1)).value();
    for (const FinishedPages& finished : update.finished) {
      announced.push_back(
          {std::ssize(finished.pages), finished.offset, finished.bytes});
    }
    last = !update.tokens.empty();
  }
  constexpr int64_t kLayer = int64_t{16} * 2 * 2 * 64 * sizeof(float);
  EXPECT_EQ(announced,
            (decltype(announced){{130, 0, kLayer}, {130, kLayer, kLayer}}));
}

void ExpectFailureIsReported(RunningEngine& engine, const std::string& cause) {
  const auto ticket = engine->Submit(RequestNumber(8), HandOff::kNone).value();
  Update update;
  while (update.status.ok()) {
    update = ticket->Wait(std::chrono::minutes(1)).value();
    ASSERT_TRUE(update.tokens.empty());
  }
  EXPECT_TRUE(absl::IsUnavailable(update.status));
  EXPECT_NE(MessageOf(update.status).find(cause), std::string::npos)
      << update.status;
  EXPECT_EQ(engine->CheckHealth(std::chrono::minutes(1)).message(),
            update.status.message());
  EXPECT_EQ(engine->Submit(RequestNumber(0), HandOff::kNone).status(),
            update.status);
  EXPECT_EQ(engine->stats().pages.cached, 0);
}

TEST(Engine, ADeviceFailureEndsEveryRequest) {
  RunningEngine engine({.before_start = [](kernels::Device& device) {
    device.Capture([&] { device.Record(); });  // Not allowed, and sticky.
  }});
  ExpectFailureIsReported(engine, "Record");
}

// It leaves the process's GPU context unusable; no other test here needs that.
TEST(Engine, AStickyCudaErrorEndsEveryRequest) {
  if (kernels::CountCudaDevices() == 0) GTEST_SKIP() << "no GPU";
  std::string error;
  RunningEngine engine({.before_start =
                            [](kernels::Device& device) {
                              device.Scatter(nullptr, 1, nullptr);
                            }},
                       kernels::OpenCudaDevice(0, error));
  ExpectFailureIsReported(engine, "illegal memory access");
}

}  // namespace
}  // namespace baton
