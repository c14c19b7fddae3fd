// The registry and the request lifecycle, against workers that follow a script.
#include "router/router.h"

#include <grpcpp/server.h>

#include <atomic>
#include <functional>
#include <future>
#include <list>
#include <vector>

#include "absl/time/clock.h"
#include "baton/v1/worker.grpc.pb.h"
#include "common/grpc.h"
#include "router/diagnosis.h"
#include "router/test_support.h"

namespace baton::router {
namespace {

using testing::HasSubstr;

constexpr absl::Duration kPatience = absl::Seconds(20);

bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + kPatience;
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(2));
  }
  return true;
}

using EventWriter = grpc::ServerWriter<v1::DecodeEvent>;
// Returns the status to end with, or nothing to wait for cancellation.
using Script = std::function<std::optional<grpc::Status>(EventWriter&)>;

v1::DecodeEvent Token(int id) {
  v1::DecodeEvent event;
  event.add_tokens()->set_id(id);
  return event;
}

class FakeWorker : v1::Worker::Service, v1::Decode::Service {
 public:
  FakeWorker(const std::string& id, v1::WorkerRole role, int port = 0,
             const std::string& differences = "")
      : status_(ReadyWorker(id, role)) {
    status_.MergeFrom(Proto<v1::WorkerStatus>(differences));
    listener_ = StartGrpcServer("127.0.0.1", port,
                                {static_cast<v1::Worker::Service*>(this),
                                 static_cast<v1::Decode::Service*>(this)})
                    .value();
  }
  ~FakeWorker() override {
    listener_.server->Shutdown(std::chrono::system_clock::now());
    listener_.server.reset();
  }

  int port() const { return listener_.port; }
  WorkerAddress address() const {
    return {JoinHostPort("127.0.0.1", port()), status_.role()};
  }
  void SetScript(Script script) {
    const absl::MutexLock lock(&mutex_);
    script_ = std::move(script);
  }
  v1::DecodeRequest last_call() const {
    const absl::MutexLock lock(&mutex_);
    return last_call_;
  }

  std::atomic<bool> silent = false;
  std::atomic<bool> block_links = false;
  std::atomic<bool> block_measurements = false;
  std::atomic<int> links = 0;
  std::atomic<int> calls = 0;
  std::atomic<int> running = 0;

 private:
  static void AwaitCancel(const grpc::ServerContext& context) {
    EXPECT_TRUE(Eventually([&] { return context.IsCancelled(); }));
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/,
                         const v1::GetWorkerStatusRequest* /*request*/,
                         v1::WorkerStatus* status) override {
    *status = status_;
    status->set_tokens_generated(123);  // The watch never says so.
    return grpc::Status::OK;
  }

  grpc::Status WatchStatus(
      grpc::ServerContext* context,
      const v1::WatchWorkerStatusRequest* /*request*/,
      grpc::ServerWriter<v1::WorkerStatus>* writer) override {
    while (!context->IsCancelled() && (silent || writer->Write(status_))) {
      absl::SleepFor(absl::Milliseconds(10));
    }
    return grpc::Status::OK;
  }

  grpc::Status Link(grpc::ServerContext* context,
                    const v1::LinkRequest* /*request*/,
                    v1::LinkResponse* /*response*/) override {
    ++links;
    if (!block_links) return grpc::Status::OK;
    AwaitCancel(*context);
    return grpc::Status::CANCELLED;
  }

  grpc::Status DescribeHost(grpc::ServerContext* /*context*/,
                            const v1::DescribeHostRequest* /*request*/,
                            v1::HostDescription* host) override {
    if (silent) return {grpc::UNAVAILABLE, "busy"};
    host->set_transport("of " + status_.id());
    return grpc::Status::OK;
  }

  // The speed tells which peer was asked for.
  grpc::Status MeasureLink(grpc::ServerContext* context,
                           const v1::MeasureLinkRequest* request,
                           v1::MeasureLinkResponse* response) override {
    if (block_measurements) AwaitCancel(*context);
    EXPECT_EQ(++running, 1);
    absl::SleepFor(absl::Milliseconds(20));
    --running;
    response->set_bytes_per_second(
        static_cast<double>(request->prefill().incarnation()));
    return grpc::Status::OK;
  }

  grpc::Status Generate(grpc::ServerContext* context,
                        const v1::DecodeRequest* request,
                        EventWriter* writer) override {
    Script script;
    {
      const absl::MutexLock lock(&mutex_);
      last_call_ = *request;
      script = script_;
    }
    ++calls;
    ++running;
    const auto result = script ? script(*writer) : std::nullopt;
    if (!result) AwaitCancel(*context);
    --running;
    return result.value_or(grpc::Status::CANCELLED);
  }

  v1::WorkerStatus status_;
  mutable absl::Mutex mutex_;
  Script script_ ABSL_GUARDED_BY(mutex_);
  v1::DecodeRequest last_call_ ABSL_GUARDED_BY(mutex_);
  GrpcServer listener_;
};

absl::StatusOr<v1::GenerateResponse> Next(Generation& generation) {
  auto promise =
      std::make_shared<std::promise<absl::StatusOr<v1::GenerateResponse>>>();
  auto future = promise->get_future();
  generation.Next(
      [promise](auto next) { promise->set_value(std::move(next)); });
  BATON_CHECK(future.wait_for(absl::ToChronoSeconds(kPatience)) ==
              std::future_status::ready);
  return future.get();
}

std::optional<grpc::Status> OneTokenThenWait(EventWriter& writer) {
  writer.Write(Token(1));
  return std::nullopt;
}

class RouterTest : public testing::Test {
 protected:
  void Start(RegistryOptions options = {}) {
    options.workers.push_back(prefill_->address());
    options.workers.push_back(decode_->address());
    router_.Start({}, std::move(options),
                  [this](bool healthy) { reported_ = healthy; });
  }

  bool HealthBecomes(bool healthy) {
    return Eventually(
        [&] { return router_.healthy() == healthy && reported_ == healthy; });
  }

  std::shared_ptr<Generation> Generate() {
    return router_.Generate(Proto<v1::GenerateRequest>("token_ids { ids: 5 }"));
  }

  // A request whose first token has been read.
  std::shared_ptr<Generation> Begin() {
    decode_->SetScript(OneTokenThenWait);
    auto generation = Generate();
    EXPECT_TRUE(Next(*generation).ok());
    return generation;
  }

  std::optional<FakeWorker> prefill_{std::in_place, "p",
                                     v1::WORKER_ROLE_PREFILL};
  std::optional<FakeWorker> decode_{std::in_place, "d", v1::WORKER_ROLE_DECODE};
  std::atomic<bool> reported_ = false;
  Router router_{"m"};
};

TEST_F(RouterTest, IsNotReadyWhileALinkIsBlocked) {
  decode_->block_links = true;
  Start({.link_timeout = absl::Milliseconds(200)});
  ASSERT_TRUE(Eventually([&] { return decode_->links >= 2; }));
  EXPECT_FALSE(router_.healthy());
  EXPECT_NE(router_.GetStatus().links(0).problem(), "");
  Begin();
  EXPECT_FALSE(decode_->last_call().has_prefill());
  EXPECT_TRUE(decode_->last_call().prefill_unavailable());
  decode_->block_links = false;
  EXPECT_TRUE(HealthBecomes(true));
}

TEST_F(RouterTest, ASilentWorkerIsDownUntilItSpeaks) {
  Start({.silence_timeout = absl::Milliseconds(500)});
  ASSERT_TRUE(HealthBecomes(true));
  decode_->silent = true;
  ASSERT_TRUE(HealthBecomes(false));
  EXPECT_THAT(router_.GetStatus().workers(1).problem(), HasSubstr("silent"));
  ExpectError(Next(*Generate()).status(), absl::StatusCode::kUnavailable,
              "no decode worker");
  decode_->silent = false;
  EXPECT_TRUE(HealthBecomes(true));
}

v1::GenerateRequest Scoring() {
  return Proto<v1::GenerateRequest>(
      "token_ids { ids: 5 } logprobs: 0 prompt_logprobs: true");
}

TEST_F(RouterTest, AnOldWorkerGetsAllButWhatItWouldIgnore) {
  decode_.emplace("d", v1::WORKER_ROLE_DECODE, 0, "protocol_version: 1");
  Start();
  ASSERT_TRUE(HealthBecomes(true));
  ExpectError(Next(*router_.Generate(Scoring())).status(),
              absl::StatusCode::kUnavailable, "prompt_logprobs needs");
  EXPECT_EQ(decode_->calls, 0);
  Begin();
}

class ReadyRouterTest : public RouterTest {
 protected:
  void SetUp() override {
    Start({.failover_timeout = absl::Milliseconds(300)});
    ASSERT_TRUE(HealthBecomes(true));
  }
};

TEST_F(ReadyRouterTest, AsksWorkersAfreshForTheirStatus) {
  EXPECT_EQ(router_.GetStatus().workers(0).status().tokens_generated(), 123);
}

TEST_F(ReadyRouterTest, LinksARestartedWorkerAsANewPeer) {
  Begin();
  EXPECT_EQ(decode_->last_call().prefill().incarnation(), 1);
  const int port = prefill_->port();
  prefill_.emplace("p", v1::WORKER_ROLE_PREFILL, port, "incarnation: 2");
  ASSERT_TRUE(Eventually([&] {
    const v1::GetStatusResponse status = router_.GetStatus();
    return status.workers(0).status().incarnation() == 2 &&
           status.links(0).state() == v1::GetStatusResponse::Link::STATE_READY;
  }));
  Begin();
  EXPECT_EQ(decode_->last_call().prefill().incarnation(), 2);
  EXPECT_EQ(decode_->links, 2);
}

TEST_F(ReadyRouterTest, CancellingReachesTheWorkerBeforeTheFirstToken) {
  auto generation = Generate();
  ASSERT_TRUE(Eventually([&] { return decode_->running == 1; }));
  generation->Cancel(Cancelled("gone"));
  EXPECT_TRUE(absl::IsCancelled(Next(*generation).status()));
  EXPECT_TRUE(Eventually([&] { return decode_->running == 0; }));
  generation.reset();
  EXPECT_TRUE(router_.AwaitIdle(kPatience));
}

TEST_F(ReadyRouterTest, TheDeathOfTheLastWorkerIsAnErrorInTheEnd) {
  const auto generation = Begin();
  decode_.reset();
  ExpectError(Next(*generation).status(), absl::StatusCode::kUnavailable,
              "decode worker d failed");
  EXPECT_TRUE(HealthBecomes(false));
}

TEST_F(ReadyRouterTest, AStreamWithoutAFinishIsAnErrorAfterItsTokens) {
  for (const auto& [sent, seen] :
       {std::pair(grpc::OK, absl::StatusCode::kInternal),
        std::pair(grpc::RESOURCE_EXHAUSTED,
                  absl::StatusCode::kResourceExhausted)}) {
    decode_->SetScript([code = sent](EventWriter& writer) {
      writer.Write(Token(7));
      return grpc::Status(code, "");
    });
    const auto generation = Generate();
    EXPECT_EQ(Next(*generation).value().token_ids(0), 7);
    EXPECT_EQ(Next(*generation).status().code(), seen);
  }
}

TEST_F(ReadyRouterTest, ASlowReaderIsBoundedLosesNothingAndBlocksNobody) {
  static constexpr int kTokens = 4 * Generation::kMaxUnreadTokens;
  decode_->SetScript([](EventWriter& writer) {
    for (int i = 0; i < kTokens; ++i) writer.Write(Token(i));
    writer.Write(Proto<v1::DecodeEvent>("finish_reason: FINISH_REASON_LENGTH"));
    return grpc::Status::OK;
  });
  const auto slow = Generate();
  auto abandoned = Generate();
  for (const auto& generation : {Generate(), slow}) {
    int count = 0;
    v1::GenerateResponse response;
    while (!IsLast(response)) {
      response = Next(*generation).value();
      EXPECT_LE(response.token_ids_size(), Generation::kMaxUnreadTokens);
      for (const int id : response.token_ids()) ASSERT_EQ(id, count++);
    }
    EXPECT_EQ(count, kTokens);
  }
  // A paused stream must still come to its end.
  const std::weak_ptr<Generation> watched = abandoned;
  std::exchange(abandoned, nullptr)->Cancel(Cancelled("gone"));
  EXPECT_TRUE(Eventually([&] { return watched.expired(); }));
}

TEST_F(ReadyRouterTest, DrainingRefusesNewRequestsAndWaitsForOldOnes) {
  auto generation = Begin();
  router_.BeginDrain();
  EXPECT_TRUE(HealthBecomes(false));
  ExpectError(Next(*Generate()).status(), absl::StatusCode::kUnavailable,
              "shutting down");
  EXPECT_FALSE(router_.AwaitIdle(absl::Milliseconds(50)));
  router_.CancelAll();
  ExpectError(Next(*generation).status(), absl::StatusCode::kUnavailable,
              "shut down before");
  generation.reset();
  EXPECT_TRUE(router_.AwaitIdle(kPatience));
}

TEST_F(RouterTest, DiagnosisAsksEachWorkerAndTimesEachLinkInTurn) {
  const FakeWorker first("first", v1::WORKER_ROLE_PREFILL, 0, "incarnation: 9");
  EXPECT_TRUE(absl::IsUnavailable(router_.TakeSurvey().status()));
  Start({.workers = {first.address()}});
  ASSERT_TRUE(HealthBecomes(true));
  const auto diagnosis = Diagnose(router_.TakeSurvey().value(), nullptr);
  ASSERT_EQ(diagnosis.workers_size(), 3);
  for (const auto& worker : diagnosis.workers()) {
    EXPECT_EQ(worker.transport(), "of " + worker.summary().status().id());
  }
  EXPECT_EQ(diagnosis.links(0).bytes_per_second(), 9);
  EXPECT_EQ(diagnosis.links(1).bytes_per_second(), 1);
}

TEST_F(ReadyRouterTest, DiagnosisReportsWhatDoesNotAnswer) {
  const Survey survey = router_.TakeSurvey().value();
  decode_->block_measurements = true;
  auto diagnosis = Diagnose(survey, nullptr, absl::Seconds(1));
  EXPECT_THAT(diagnosis.links(0).problem(), HasSubstr("transfer failed"));
  EXPECT_EQ(diagnosis.links(0).bytes_per_second(), 0);

  decode_->silent = true;
  diagnosis = Diagnose(survey, nullptr);
  EXPECT_EQ(diagnosis.workers(0).problem(), "");
  EXPECT_THAT(diagnosis.workers(1).problem(), HasSubstr("busy"));
  EXPECT_THAT(diagnosis.links(0).problem(), HasSubstr("did not answer"));
}

class RetryTest : public RouterTest {
 protected:
  // Workers are tried in the order added, and `decode_` last.
  FakeWorker& Add(Script script, const std::string& differences = "") {
    FakeWorker& worker =
        others_.emplace_back(fmt::format("d{}", others_.size()),
                             v1::WORKER_ROLE_DECODE, 0, differences);
    worker.SetScript(std::move(script));
    return worker;
  }

  void StartAll() {
    RegistryOptions options;
    for (const FakeWorker& worker : others_) {
      options.workers.push_back(worker.address());
    }
    Start(options);
    ASSERT_TRUE(HealthBecomes(true));
  }

  static Script Fail(grpc::StatusCode code) {
    return [code](EventWriter&) { return grpc::Status(code, "not now"); };
  }

  void TearDown() override { router_.CancelAll(); }

  std::list<FakeWorker> others_;
};

TEST_F(RetryTest, ATurnedAwayRequestTakesTheNextWorkersDefaults) {
  const FakeWorker& first =
      Add(Fail(grpc::UNAVAILABLE), "model { max_context: 50 }");
  Add(Fail(grpc::CANCELLED));  // As a server that is shutting down does.
  StartAll();
  Begin();
  EXPECT_EQ(first.last_call().request().max_tokens(), 49);
  EXPECT_EQ(decode_->last_call().request().max_tokens(), 999999);
  EXPECT_TRUE(decode_->last_call().has_prefill());
}

TEST_F(RetryTest, GivesUpAfterTwoRetries) {
  for (int i = 0; i < 3; ++i) Add(Fail(grpc::UNAVAILABLE));
  StartAll();
  ExpectError(Next(*Generate()).status(), absl::StatusCode::kUnavailable,
              "d2 failed: not now");
  for (const FakeWorker& worker : others_) EXPECT_EQ(worker.calls, 1);
  EXPECT_EQ(decode_->calls, 0);
}

TEST_F(RetryTest, KeepsTheFirstCauseIfNoOtherWorkerCanTakeIt) {
  Add(Fail(grpc::UNAVAILABLE));
  Add(OneTokenThenWait, "model { vocab_size: 2 }");
  StartAll();
  ExpectError(Next(*Generate()).status(), absl::StatusCode::kUnavailable,
              "d0 failed: not now");
}

TEST_F(RetryTest, DoesNotRetryWhatWouldFailAgain) {
  Add(Fail(grpc::INTERNAL));
  StartAll();
  EXPECT_TRUE(absl::IsInternal(Next(*Generate()).status()));
  EXPECT_EQ(decode_->calls, 0);
}

std::optional<grpc::Status> OneTokenThenDie(EventWriter& writer) {
  writer.Write(Token(7));
  return grpc::Status(grpc::UNAVAILABLE, "");
}

TEST_F(RetryTest, GoesOnFromItsTokensWithTheSameWeightsAndSeed) {
  const FakeWorker& first = Add(OneTokenThenDie);
  const FakeWorker& other = Add(nullptr, "model { weights_fingerprint: 'x' }");
  decode_->SetScript(OneTokenThenWait);
  StartAll();
  const auto generation = Generate();
  int tokens = 0;
  while (tokens < 2) tokens += Next(*generation).value().token_ids_size();
  v1::TokenRequest expected = first.last_call().request();
  expected.add_prompt(7);
  expected.set_resumed_tokens(1);
  expected.set_max_tokens(expected.max_tokens() - 1);
  ExpectProto(decode_->last_call().request(), expected.ShortDebugString());
  EXPECT_EQ(other.calls, 0);
}

TEST_F(RetryTest, AScoredPromptGoesOnAtAnOldWorkerWithNoConfig) {
  Add(OneTokenThenDie, "model { config_fingerprint: 'a' }");
  const FakeWorker& other = Add(nullptr, "model { config_fingerprint: 'b' }");
  const FakeWorker& old = Add(nullptr, "protocol_version: 1");
  StartAll();
  const auto generation = router_.Generate(Scoring());
  ASSERT_TRUE(Eventually([&] { return old.running == 1; }));
  EXPECT_FALSE(old.last_call().request().prompt_logprobs());
  EXPECT_EQ(other.calls, 0);
}

TEST_F(RetryTest, AnOpenEndedRequestGoesOnInASmallerContext) {
  Add(OneTokenThenDie, "model { max_context: 2000000 }");
  StartAll();
  const auto generation = Generate();
  ASSERT_TRUE(Eventually([&] { return decode_->running == 1; }));
  EXPECT_EQ(decode_->last_call().request().max_tokens(), 1000000 - 2);
}

TEST_F(RetryTest, ARequestThatTwoWorkersDiedWithReachesNoThird) {
  Add(OneTokenThenDie);
  Add(OneTokenThenDie);
  StartAll();
  const auto generation = Generate();
  absl::Status status;
  while (status.ok()) status = Next(*generation).status();
  ExpectError(status, absl::StatusCode::kInternal, "2 workers failed");
  EXPECT_EQ(decode_->calls, 0);
}

TEST_F(RetryTest, CancellingReachesTheSecondWorkerAndNoThird) {
  Add(Fail(grpc::UNAVAILABLE));
  const FakeWorker& second = Add(nullptr);
  StartAll();
  auto generation = Generate();
  ASSERT_TRUE(Eventually([&] { return second.running == 1; }));
  std::exchange(generation, nullptr)->Cancel(Cancelled("gone"));
  EXPECT_TRUE(Eventually([&] { return second.running == 0; }));
  EXPECT_TRUE(router_.AwaitIdle(kPatience));
  EXPECT_EQ(decode_->calls, 0);
}

TEST_F(RouterTest, APrefillWorkerIsBusyUntilTheFirstToken) {
  const FakeWorker first("first", v1::WORKER_ROLE_PREFILL);
  Start({.workers = {first.address()}});
  ASSERT_TRUE(HealthBecomes(true));
  const auto chosen = [&] { return decode_->last_call().prefill().address(); };
  Begin();
  EXPECT_EQ(chosen(), first.address().address);
  decode_->SetScript(nullptr);
  Generate();
  ASSERT_TRUE(Eventually([&] { return decode_->running == 2; }));
  EXPECT_EQ(chosen(), first.address().address);
  Begin();
  EXPECT_EQ(chosen(), prefill_->address().address);
}

}  // namespace
}  // namespace baton::router
