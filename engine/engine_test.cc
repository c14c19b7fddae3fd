// The engine on the real CPU back end, with the graphs that only a GPU uses in
// service.
#include "engine/engine.h"

#include <gtest/gtest.h>

#include <cmath>
#include <utility>

#include "common/status.h"

namespace baton {
namespace {

constexpr char kModel[] = "tests/fixtures/qwen3";

using Output = std::vector<std::pair<int32_t, float>>;

class RunningEngine {
 public:
  explicit RunningEngine(bool graphs)
      : device_(kernels::OpenCpuDevice(1)),
        model_(LoadedModel::Load(
                   kModel,
                   MakePlan(kModel, {.kv_pages = 64, .max_running = 7},
                            kernels::DeviceKind::kCpu)
                       .value(),
                   {.capture_graphs = graphs}, *device_)
                   .value()),
        engine_(*model_, *device_, 0) {}

  Engine* operator->() { return &engine_; }

 private:
  std::unique_ptr<kernels::Device> device_;
  std::unique_ptr<LoadedModel> model_;
  Engine engine_;
};

Output Collect(Ticket& ticket) {
  Output output;
  for (Finish finish = Finish::kNotYet; finish == Finish::kNotYet;) {
    const Update update = ticket.Wait(std::chrono::minutes(1)).value();
    BATON_CHECK(update.status.ok());
    for (const Token& token : update.tokens) {
      output.emplace_back(token.id, token.logprob);
    }
    finish = update.finish;
  }
  return output;
}

// They end one by one, so the batch passes through every size.
Request RequestNumber(int32_t i) {
  return {.prompt = std::vector<int32_t>(1 + 5 * i, 'a' + i),
          .sampling = {.seed = static_cast<uint64_t>(i),
                       .temperature = 1.5f,
                       .repetition_penalty = 1.2f},
          .max_tokens = 10 + 6 * i,
          .min_tokens = 100,
          .stop_tokens = {' ', 'e', ' '}};
}

TEST(Engine, PaddedGraphsGiveTheSameBitsAsSingleRequests) {
  RunningEngine with_graphs(true);
  RunningEngine without(false);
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
  RunningEngine engine(false);
  for (const auto& [request, cause] : cases) {
    const absl::Status status =
        engine->Submit(request, HandOff::kNone).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << cause;
    EXPECT_NE(MessageOf(status).find(cause), std::string::npos) << status;
  }
}

TEST(Engine, TheLongestRequestFitsThePool) {
  RunningEngine engine(false);
  const Request request{.prompt = std::vector<int32_t>(1000, 'a'),
                        .max_tokens = 23};
  EXPECT_EQ(Collect(*engine->Submit(request, HandOff::kNone).value()).size(),
            23);
  EXPECT_EQ(engine->stats().pages.pinned, 0);
}

}  // namespace
}  // namespace baton
