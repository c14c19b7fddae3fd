// What the operator's calls decide, without a worker.
#include <memory>
#include <string>
#include <vector>

#include "router/field_error.h"
#include "router/latency_window.h"
#include "router/request_phase.h"
#include "router/test_support.h"
#include "router/timeline.h"
#include "router/trace_history.h"
#include "router/worker_calls.h"

namespace baton::router {
namespace {

using absl::StatusCode;
using Stage = ChoiceProgress::Stage;

absl::Time At(int seconds) { return absl::FromUnixSeconds(1000 + seconds); }

TEST(LatencyWindow, GivesPercentilesOfWeightedSamples) {
  LatencyWindow window;
  EXPECT_EQ(window.Percentile(At(0), 0.5), 0);
  for (int ms = 1; ms <= 100; ++ms) window.Add(At(ms / 4), ms * 1e-3);
  EXPECT_NEAR(window.Percentile(At(30), 0.5), 0.050, 0.050 * 0.022);
  EXPECT_NEAR(window.Percentile(At(30), 0.95), 0.095, 0.095 * 0.022);
  window.Add(At(30), 2, /*count=*/101);
  EXPECT_NEAR(window.Percentile(At(30), 0.5), 2, 2 * 0.022);
}

TEST(LatencyWindow, ForgetsAfterAMinute) {
  LatencyWindow window;
  window.Add(At(0), 1e9);
  EXPECT_GT(window.Percentile(At(59), 1), 3600);
  EXPECT_EQ(window.Percentile(At(60), 1), 0);
  window.Add(At(60), 0);  // In the same slice as the first.
  EXPECT_NEAR(window.Percentile(At(60), 1), 1e-6, 1e-7);
}

Phase PhaseAt(Stage stage, const WorkerPhases& workers, bool paused = false) {
  const ChoiceProgress choice{stage, "d", "p", paused};
  return PhaseOf("r", {&choice, 1}, workers);
}

TEST(PhaseOf, FollowsAnImportToThePrefillWorker) {
  WorkerPhases workers = {{"d", {{"r", {"importing", "its prompt's pages"}}}}};
  const auto phase = [&] { return PhaseAt(Stage::kAccepted, workers); };
  EXPECT_EQ(phase(), (Phase{"prefill", "p, which does not answer"}));
  workers["p"]["r"] = {"queued", "a seat"};
  EXPECT_EQ(phase(), (Phase{"queued", "p: a seat"}));
  workers["p"]["r"] = {"prefill"};
  EXPECT_EQ(phase(), (Phase{"prefill"}));
  workers["p"]["r"] = {"exporting", "decode to pull its pages"};
  EXPECT_EQ(phase(), (Phase{"transfer", "its pages, from p to d"}));
}

TEST(PhaseOf, KnowsWhatOnlyTheRouterSees) {
  EXPECT_EQ(PhaseOf("r", {}, {}).name, "preparing");
  EXPECT_EQ(PhaseAt(Stage::kHomeless, {}).name, "failover");
  EXPECT_EQ(PhaseAt(Stage::kPlaced, {{"d", {}}}),
            (Phase{"queued", "d to accept it"}));
  EXPECT_EQ(PhaseAt(Stage::kGenerating, {}),
            (Phase{"decode", "d, which does not answer"}));
  EXPECT_EQ(PhaseAt(Stage::kGenerating, {}, /*paused=*/true),
            (Phase{"decode", "its client to read"}));
}

TEST(PhaseOf, PrefersAChoiceThatWaits) {
  const std::vector<ChoiceProgress> choices = {{Stage::kFinished, "gone"},
                                               {Stage::kGenerating, "d"},
                                               {Stage::kGenerating, "d"}};
  const WorkerPhases workers = {
      {"d", {{"r-1", {"decode"}}, {"r-2", {"preempted", "free pages"}}}}};
  EXPECT_EQ(PhaseOf("r", choices, workers),
            (Phase{"preempted", "d: free pages"}));
}

TEST(Timeline, KeepsItsBeginningAndItsEnd) {
  Timeline timeline("r", {});
  timeline.OnTokenized(5, 1, 0, 7);
  for (int i = 0; i < 500; ++i) {
    timeline.OnPlaced(0, fmt::format("d{}", i), "", 0);
    timeline.OnLost(0, Unavailable("full"));
    timeline.OnNoWorker(0, Unavailable("none"));
    timeline.OnNoWorker(0, Unavailable("none"));
  }
  timeline.OnEnd(absl::OkStatus(), {});
  timeline.OnAccepted(0, /*failover=*/true);
  const v1::RequestTrace trace = timeline.View(/*with_events=*/true).trace;
  constexpr int kMax = Timeline::kMaxEvents;
  ASSERT_EQ(trace.events_size(), kMax);
  EXPECT_EQ(trace.events(0).kind(), "tokenized");
  EXPECT_EQ(trace.events(kMax / 2).detail(),
            fmt::format("{} events", 1502 - (kMax - 1)));
  EXPECT_EQ(trace.events(kMax - 3).worker_id(), "d499");
  EXPECT_EQ(trace.events(kMax - 1).kind(), "ended");
  EXPECT_EQ(trace.summary().failovers(), 0);
  EXPECT_TRUE(timeline.troubled());
}

TEST(Timeline, DoesNotQuoteTheClient) {
  Timeline timeline("r", {});
  timeline.OnEnd(BadField("messages", "has 'my secret'"), {});
  const v1::RequestTrace trace = timeline.View(/*with_events=*/true).trace;
  EXPECT_EQ(trace.result(), "INVALID_ARGUMENT: the field messages");
  EXPECT_THAT(trace.DebugString(), testing::Not(testing::HasSubstr("secret")));
  EXPECT_FALSE(timeline.troubled());
}

TEST(TraceHistory, AFloodPushesOutOnlyItsOwnKind) {
  TraceHistory history;
  const auto timeline = std::make_shared<Timeline>("r", Caller());
  history.Add("failed", timeline, /*troubled=*/true);
  for (size_t i = 0; i <= TraceHistory::kKept; ++i)
    history.Add(std::to_string(i), timeline, /*troubled=*/false);
  EXPECT_EQ(history.Find("0"), nullptr);
  EXPECT_EQ(history.Find("1"), timeline);
  EXPECT_EQ(history.Find("failed"), timeline);
  EXPECT_EQ(timeline.use_count(), TraceHistory::kKept + 2);
}

TEST(BareRequestId, TakesEveryFormThatIsShown) {
  for (const char* form : {"0a1", "chatcmpl-0a1", "cmpl-0A1", "msg_0a1\r\n",
                           " 0a1-12", "cmpl-0a1-0"}) {
    EXPECT_EQ(BareRequestId(form), "0a1") << form;
  }
  EXPECT_EQ(BareRequestId("cmpl-123"), "123");
}

TEST(ChooseWorkerToDrain, GuardsTheLastUsableDecodeWorker) {
  v1::GetStatusResponse report;
  const auto add = [&](const std::string& id, v1::WorkerRole role,
                       v1::WorkerState state) {
    auto& worker = *report.add_workers();
    worker.set_address(fmt::format("host:{}", report.workers_size() - 1));
    *worker.mutable_status() = ReadyWorker(id, role);
    worker.mutable_status()->set_state(state);
  };
  const auto choose = [&](const std::string& name, bool force = false) {
    return ChooseWorkerToDrain(report, name, force);
  };
  add("d", v1::WORKER_ROLE_DECODE, v1::WORKER_STATE_DOWN);
  add("d", v1::WORKER_ROLE_DECODE, v1::WORKER_STATE_READY);
  add("leaving", v1::WORKER_ROLE_DECODE, v1::WORKER_STATE_DRAINING);
  add("p", v1::WORKER_ROLE_PREFILL, v1::WORKER_STATE_READY);
  ExpectError(choose("d").status(), StatusCode::kFailedPrecondition, "--force");
  EXPECT_EQ(choose("d", /*force=*/true).value(), 1);
  EXPECT_EQ(choose("leaving").value(), 2);
  EXPECT_EQ(choose("p").value(), 3);
  ExpectError(choose("host:0").status(), StatusCode::kFailedPrecondition,
              "is down");
  ExpectError(choose("e").status(), StatusCode::kNotFound, "'e'");
  ExpectError(choose("").status(), StatusCode::kInvalidArgument, "name");

  add("d", v1::WORKER_ROLE_DECODE, v1::WORKER_STATE_READY);
  ExpectError(choose("d").status(), StatusCode::kInvalidArgument, "host:1");
  EXPECT_EQ(choose("host:1").value(), 1);
}

}  // namespace
}  // namespace baton::router
