#include "router/fleet.h"

#include <array>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "router/test_support.h"

namespace baton::router {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

v1::LinkPath Tcp() { return Proto<v1::LinkPath>(R"(kind: "tcp")"); }

class FleetTest : public testing::Test {
 protected:
  void Report(int index) { fleet_.OnStatus(index, statuses_[index], now_); }
  void ReportAll() {
    for (int i = 0; i < 3; ++i) Report(i);
  }

  // Answers every link that is due, and returns how many there were.
  size_t AnswerLinks(const absl::StatusOr<v1::LinkPath>& result) {
    const std::vector<LinkAttempt> attempts = fleet_.TakeDueLinks(now_);
    for (const LinkAttempt& attempt : attempts) {
      fleet_.OnLinkResult(attempt, result, now_);
    }
    return attempts.size();
  }

  void WarmUp() {
    ReportAll();
    AnswerLinks(Tcp());
  }

  // From now on d1 says that its link to that prefill process is broken.
  void ClaimBroken(uint64_t incarnation) {
    v1::BrokenLink& broken = *statuses_[1].add_broken_links();
    broken.set_prefill_incarnation(incarnation);
    broken.set_problem("reset");
  }

  Placement Assign() {
    return fleet_.placer().Assign({.prompt_tokens = 5}).value();
  }

  absl::Time now_ = absl::UnixEpoch();
  std::vector<v1::WorkerStatus> statuses_ = {
      ReadyWorker("p", v1::WORKER_ROLE_PREFILL),
      ReadyWorker("d1", v1::WORKER_ROLE_DECODE),
      ReadyWorker("d2", v1::WORKER_ROLE_DECODE)};
  Fleet fleet_{std::vector<WorkerAddress>{{"a:1", v1::WORKER_ROLE_PREFILL},
                                          {"a:2", v1::WORKER_ROLE_DECODE},
                                          {"a:3", v1::WORKER_ROLE_DECODE}},
               ""};
};

TEST_F(FleetTest, IsHealthyOnceAllIsWarmAndThenWhileADecodeWorkerIsUsable) {
  Report(1);
  EXPECT_FALSE(fleet_.healthy());
  ReportAll();
  EXPECT_FALSE(fleet_.healthy());
  EXPECT_EQ(AnswerLinks(Tcp()), 2);
  EXPECT_TRUE(fleet_.healthy());

  fleet_.OnLost(0, "gone");
  fleet_.OnLost(1, "gone");
  EXPECT_TRUE(fleet_.healthy());
  EXPECT_TRUE(Assign().prefill_unavailable);
  statuses_[2].set_state(v1::WORKER_STATE_DRAINING);
  Report(2);
  EXPECT_FALSE(fleet_.healthy());
  EXPECT_FALSE(fleet_.placer().Assign({}));
  Report(1);
  EXPECT_TRUE(fleet_.healthy());
}

TEST_F(FleetTest, TellsNeverReachedFromLost) {
  statuses_[1].set_pid(42);
  statuses_[1].set_requests(3);
  Report(1);
  fleet_.OnLost(0, "refused");
  fleet_.OnLost(1, "reset");
  fleet_.OnLost(1, "refused");
  ExpectProto(fleet_.Describe().workers(0), R"(
      address: "a:1" problem: "not reached yet: refused"
      status { role: WORKER_ROLE_PREFILL state: WORKER_STATE_STARTING })");
  ExpectProto(fleet_.Describe().workers(1), R"(
      address: "a:2" problem: "lost: reset; now: refused"
      status { id: "d1" role: WORKER_ROLE_DECODE state: WORKER_STATE_DOWN })");
}

TEST_F(FleetTest, RetriesAFailedLinkWithBackOff) {
  ReportAll();
  EXPECT_EQ(AnswerLinks(Unavailable("blocked")), 2);
  EXPECT_FALSE(fleet_.healthy());
  EXPECT_FALSE(Assign().prefill);
  ExpectProto(fleet_.Describe().links(0), R"(prefill_id: "p" decode_id: "d1"
      state: STATE_BROKEN problem: "blocked")");
  for (const int wait_ms : {100, 200, 400, 800, 1600, 3200, 5000, 5000}) {
    now_ += absl::Milliseconds(wait_ms - 1);
    EXPECT_EQ(AnswerLinks(Unavailable("blocked")), 0);
    now_ += absl::Milliseconds(1);
    EXPECT_EQ(AnswerLinks(Unavailable("blocked")), 2);
  }
  now_ += absl::Seconds(5);
  AnswerLinks(Tcp());
  EXPECT_EQ(Assign().prefill, 0);
  EXPECT_EQ(fleet_.Describe().links(0).problem(), "");
}

TEST_F(FleetTest, ALinkReportedBrokenIsUnusedUntilItIsMadeAgain) {
  WarmUp();
  now_ += absl::Seconds(1);
  ClaimBroken(1);
  ReportAll();
  ExpectProto(fleet_.Describe().links(0), R"(prefill_id: "p" decode_id: "d1"
      state: STATE_BROKEN problem: "reset")");
  EXPECT_TRUE(fleet_.healthy());
  EXPECT_EQ(Assign().decode, 2);
  EXPECT_TRUE(Assign().prefill_unavailable);

  now_ += absl::Milliseconds(100);
  ReportAll();  // Saying so again does not put the retry off.
  EXPECT_EQ(AnswerLinks(Tcp()), 1);
  ReportAll();  // Written before the link was made again.
  ExpectProto(fleet_.Describe().links(0), R"(prefill_id: "p" decode_id: "d1"
      state: STATE_READY path { kind: "tcp" })");
}

TEST_F(FleetTest, ALinkThatKeepsBreakingBacksOffUntilItHasLasted) {
  WarmUp();
  ClaimBroken(1);
  for (const auto& [lasted_s, wait_ms] :
       {std::pair(1, 100), {1, 200}, {1, 400}, {10, 100}}) {
    now_ += absl::Seconds(lasted_s);
    ReportAll();
    now_ += absl::Milliseconds(wait_ms - 1);
    EXPECT_EQ(AnswerLinks(Tcp()), 0);
    now_ += absl::Milliseconds(1);
    EXPECT_EQ(AnswerLinks(Tcp()), 1);
  }
}

TEST_F(FleetTest, IgnoresABrokenLinkToAnotherIncarnation) {
  WarmUp();
  now_ += absl::Seconds(1);
  ClaimBroken(7);
  ReportAll();
  EXPECT_EQ(Assign().prefill, 0);
  now_ += absl::Seconds(1);
  EXPECT_EQ(AnswerLinks(Tcp()), 0);
}

TEST_F(FleetTest, ARefusedLinkIsSettledUntilAWorkerRestarts) {
  ReportAll();
  AnswerLinks(FailedPrecondition("page_size: 16 and 32"));
  EXPECT_TRUE(fleet_.healthy());
  EXPECT_TRUE(Assign().prefill_unavailable);
  ExpectProto(fleet_.Describe().links(1), R"(prefill_id: "p" decode_id: "d2"
      state: STATE_REFUSED problem: "page_size: 16 and 32")");
  now_ += absl::Hours(1);
  ReportAll();
  EXPECT_EQ(AnswerLinks(Tcp()), 0);

  statuses_[2].set_incarnation(2);
  ReportAll();
  EXPECT_EQ(AnswerLinks(Tcp()), 1);
}

TEST_F(FleetTest, IgnoresALinkToAnEarlierIncarnation) {
  ReportAll();
  const std::vector<LinkAttempt> old = fleet_.TakeDueLinks(now_);
  EXPECT_THAT(fleet_.TakeDueLinks(now_), IsEmpty());
  statuses_[0].set_incarnation(2);
  ReportAll();
  EXPECT_EQ(fleet_.TakeDueLinks(now_).at(0).prefill_incarnation, 2);
  for (const LinkAttempt& attempt : old) {
    fleet_.OnLinkResult(attempt, Tcp(), now_);
  }
  EXPECT_FALSE(Assign().prefill);
}

TEST_F(FleetTest, DoesNotUseTheWrongRoleOrTokenizer) {
  statuses_[0].set_role(v1::WORKER_ROLE_DECODE);
  statuses_[1].mutable_model()->set_tokenizer_fingerprint("abc");
  WarmUp();
  const v1::GetStatusResponse report = fleet_.Describe();
  EXPECT_EQ(report.workers(0).problem(),
            "its role is decode, but it is listed under --prefill");
  EXPECT_THAT(report.workers(1).problem(),
              HasSubstr("fingerprint is abc, but the router's is none"));
  EXPECT_THAT(report.links(), IsEmpty());
  EXPECT_EQ(Assign().decode, 2);
  EXPECT_EQ(Assign().decode, 2);
}

TEST_F(FleetTest, SpreadsABurstBeforeWorkersReportIt) {
  WarmUp();
  for (const int expected : {1, 2, 1, 2}) EXPECT_EQ(Assign().decode, expected);
  // A report of this router's own requests is not counted a second time.
  statuses_[2].set_requests(2);
  ReportAll();
  fleet_.placer().OnEnd({.decode = 2});
  EXPECT_EQ(Assign().decode, 2);
}

TEST_F(FleetTest, CountsWhatOtherRoutersSent) {
  statuses_[1].set_requests(2);
  WarmUp();
  for (const int expected : {2, 2, 1}) EXPECT_EQ(Assign().decode, expected);
}

TEST_F(FleetTest, WarnsOfUnlikeWorkers) {
  for (auto& status : statuses_) status.mutable_model()->set_numerics("cpu");
  WarmUp();
  EXPECT_THAT(fleet_.Describe().warnings(), IsEmpty());
  statuses_[1].mutable_model()->set_numerics("cuda");
  statuses_[2].mutable_model()->set_weights_fingerprint("other");
  ReportAll();
  EXPECT_THAT(fleet_.Describe().warnings(),
              ElementsAre(HasSubstr("rounding: p has cpu, and d1 has cuda"),
                          HasSubstr("differ in weights")));
}

TEST_F(FleetTest, ComparesConfigsOnlyWhereTheyAreReported) {
  statuses_[1].mutable_model()->set_config_fingerprint("a");
  WarmUp();
  EXPECT_THAT(fleet_.Describe().warnings(), IsEmpty());
  statuses_[2].mutable_model()->set_config_fingerprint("b");
  ReportAll();
  EXPECT_THAT(fleet_.Describe().warnings(),
              ElementsAre(HasSubstr("differ in config")));
}

TEST(Fleet, UsesWorkersOfEveryProtocolVersion) {
  Fleet fleet(std::vector<WorkerAddress>{{"a:1", v1::WORKER_ROLE_DECODE}}, "");
  const Feature grammar = NewestFeature(true, false);
  EXPECT_FALSE(fleet.Lacks(grammar));
  v1::WorkerStatus status = ReadyWorker("d", v1::WORKER_ROLE_DECODE);
  for (const uint32_t version : {0, 2, 3}) {
    status.set_protocol_version(version);
    fleet.OnStatus(0, status, absl::UnixEpoch());
    EXPECT_TRUE(fleet.healthy());
    EXPECT_TRUE(fleet.placer().Assign({}));
    EXPECT_EQ(fleet.Lacks(grammar), version == 0);
  }
}

// Workers come from listings. Each one's id is its address.
class ListedFleetTest : public testing::Test {
 protected:
  using Addresses = std::vector<std::string>;

  void List(bool prefill, const Addresses& addresses) {
    for (const int index : fleet_.OnListing({prefill, addresses}, now_))
      index_[fleet_.address(index)] = index;
    fleet_.TakeDeparted(now_);
  }

  void Report(const std::string& address, const std::string& changes = "") {
    auto status =
        ReadyWorker(address, address.starts_with('p') ? v1::WORKER_ROLE_PREFILL
                                                      : v1::WORKER_ROLE_DECODE);
    status.MergeFrom(Proto<v1::WorkerStatus>(changes));
    fleet_.OnStatus(index_.at(address), status, now_);
  }

  void AnswerLinks(const absl::StatusOr<v1::LinkPath>& result) {
    for (const LinkAttempt& attempt : fleet_.TakeDueLinks(now_))
      fleet_.OnLinkResult(attempt, result, now_);
  }

  Addresses Shown() const {
    const v1::GetStatusResponse report = fleet_.Describe();
    Addresses addresses;
    for (const auto& worker : report.workers())
      addresses.push_back(worker.address());
    return addresses;
  }

  absl::Time now_ = absl::UnixEpoch();
  Fleet fleet_{{}, ""};
  std::map<std::string, int> index_;
};

TEST_F(ListedFleetTest, WaitsForNoWorkerOrLinkThatMayNeverBeReady) {
  List(true, {"p", "p-stuck"});
  List(false, {"d", "d-dead", "d-other"});
  Report("d-other", "model { tokenizer_fingerprint: 'x' }");
  Report("p-stuck", "state: WORKER_STATE_STARTING");
  Report("d");
  fleet_.OnLost(index_["d-dead"], "refused");
  EXPECT_FALSE(fleet_.healthy());
  Report("p");
  EXPECT_FALSE(fleet_.healthy());
  AnswerLinks(Unavailable("blocked"));
  EXPECT_TRUE(fleet_.healthy());
}

TEST_F(ListedFleetTest, AnUnlistedWorkerStaysUntilItsRequestsEnd) {
  List(false, {"d1"});
  Report("d1");
  const Placement running = fleet_.placer().Assign({}).value();
  fleet_.placer().OnPromptDone(running);
  List(false, {"d2"});
  EXPECT_FALSE(fleet_.placer().Assign({}));
  EXPECT_THAT(Shown(), ElementsAre("d1", "d2"));

  Report("d1", "state: WORKER_STATE_DRAINING");
  fleet_.placer().OnEnd(running);
  EXPECT_THAT(fleet_.TakeDeparted(now_), ElementsAre(running.decode));
  EXPECT_THAT(Shown(), ElementsAre("d2"));
  EXPECT_TRUE(fleet_.HasDrained(running.decode, 1));
}

TEST_F(ListedFleetTest, AFailedOrEmptyLookupLosesNoLiveWorker) {
  List(false, {"d1", "d2"});
  Report("d1");
  fleet_.OnListing({false, Unavailable("no answer")}, now_);
  EXPECT_THAT(fleet_.TakeDeparted(now_), IsEmpty());
  EXPECT_THAT(fleet_.Describe().warnings(),
              ElementsAre(HasSubstr("no answer")));
  List(false, {});
  EXPECT_THAT(Shown(), ElementsAre("d1"));
  EXPECT_THAT(fleet_.Describe().warnings(), IsEmpty());
}

TEST_F(ListedFleetTest, AWorkerWithTwoAddressesCountsOnce) {
  List(false, {"d4", "d6"});
  Report("d4");
  Report("d6", "id: 'd4'");
  EXPECT_THAT(Shown(), ElementsAre("d4"));
  List(false, {"d6"});
  Report("d6", "id: 'd4'");
  EXPECT_THAT(Shown(), ElementsAre("d6"));
  EXPECT_TRUE(fleet_.healthy());
}

TEST_F(ListedFleetTest, ChurnReusesIndicesAndKeepsLinksStraight) {
  std::mt19937 random(1);
  std::array<Addresses, 2> live;  // By whether they prefill.
  for (int turn = 0; turn < 300; ++turn) {
    now_ += absl::Seconds(1);
    const bool prefill = random() % 2 == 0;
    Addresses& list = live[prefill];
    if (list.size() == 3) list.erase(list.begin() + random() % 3);
    list.push_back(fmt::format("{}{}", prefill ? 'p' : 'd', turn));
    List(prefill, list);
    Report(list.back());
    AnswerLinks(Tcp());
    ASSERT_LT(index_[list.back()], 12);

    const v1::GetStatusResponse report = fleet_.Describe();
    const std::vector<Pair> pairs = fleet_.Pairs();
    ASSERT_EQ(report.workers_size(), live[0].size() + live[1].size());
    ASSERT_EQ(pairs.size(), live[0].size() * live[1].size());
    for (int i = 0; i < report.links_size(); ++i) {
      ASSERT_EQ(report.links(i).prefill_id(),
                report.workers(pairs[i].prefill).address());
      ASSERT_EQ(report.links(i).decode_id(),
                report.workers(pairs[i].decode).address());
    }
  }
}

}  // namespace
}  // namespace baton::router
