// Ranks are threads here, each as a host of its own, or processes of
// testing/member.cc.
#include "group/group.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "absl/synchronization/notification.h"
#include "common/listener.h"
#include "common/status.h"
#include "group/calls.h"
#include "group/wire.h"

namespace baton::group {
namespace {

using std::chrono::milliseconds;
using Joined = absl::StatusOr<std::unique_ptr<Group>>;
using Strings = std::vector<std::string>;

constexpr milliseconds kPatience = std::chrono::minutes(1);

testing::AssertionResult Says(const absl::Status& status,
                              std::string_view text) {
  if (MessageOf(status).find(text) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status;
}

// Whether the process ends. A zombie has.
bool Ends(const std::string& pid) {
  for (auto left = kPatience; left.count() > 0; left -= milliseconds(10)) {
    std::string line;
    std::getline(std::ifstream("/proc/" + pid + "/stat"), line);
    if (line.empty() || line.find(") Z") != std::string::npos) return true;
    std::this_thread::sleep_for(milliseconds(10));
  }
  return false;
}

class GroupTest : public testing::Test {
 protected:
  GroupOptions Options(int32_t size, int32_t hosts, int32_t index) const {
    return {.size = size,
            .hosts = hosts,
            .host_index = index,
            .leader_host = "127.0.0.1",
            .port = port_->port(),
            .command = {cli::SiblingProgram("group_member").value(),
                        std::to_string(size), std::to_string(hosts),
                        std::to_string(index), std::to_string(port_->port())},
            .join_timeout = kPatience,
            .silence = kPatience};
  }

  static std::future<Joined> Start(const GroupOptions& options) {
    return std::async(std::launch::async, Group::Join, options);
  }

  // Rank 0 comes last, so the others must try again.
  std::vector<std::unique_ptr<Group>> JoinAll(int32_t size) const {
    std::vector<std::future<Joined>> joining(size);
    for (int32_t rank = size - 1; rank >= 0; --rank) {
      joining[rank] = Start(Options(size, size, rank));
    }
    std::vector<std::unique_ptr<Group>> ranks;
    ranks.reserve(size);
    for (auto& joined : joining) ranks.push_back(joined.get().value());
    return ranks;
  }

  // Bound and not listening, which keeps the port from other tests.
  const std::unique_ptr<Listener> port_ =
      Listener::Bind("127.0.0.1", 0, Listener::AnyIpv4::kIpv4).value();
};

TEST_F(GroupTest, KeepsTheOrderOfEachLane) {
  const auto ranks = JoinAll(3);
  const std::string large(8 << 20, 'x');
  for (const std::string& bytes : Strings{"first", "", large, "last"}) {
    ASSERT_TRUE(ranks[0]->Broadcast(Lane::kSteps, bytes).ok());
  }
  ASSERT_TRUE(ranks[0]->Send(2, Lane::kControl, "aside").ok());
  ASSERT_TRUE(ranks[1]->Send(0, Lane::kSteps, "reply").ok());

  EXPECT_EQ(ranks[2]->Expect(0, Lane::kControl, kPatience).value(), "aside");
  for (const int rank : {1, 2}) {
    for (const std::string& bytes : Strings{"first", "", large, "last"}) {
      EXPECT_TRUE(ranks[rank]->Expect(0, Lane::kSteps, kPatience).value() ==
                  bytes);
    }
  }
  EXPECT_EQ(ranks[0]->Expect(1, Lane::kSteps, kPatience).value(), "reply");
  EXPECT_EQ(ranks[0]->Receive(2, Lane::kSteps, milliseconds(1)).value(),
            std::nullopt);
}

TEST_F(GroupTest, SwapsPartsBetweenAllRanks) {
  const auto ranks = JoinAll(3);
  std::vector<std::jthread> threads;
  threads.reserve(ranks.size());
  for (const auto& group : ranks) {
    threads.emplace_back([&] {
      const std::string self = std::to_string(group->rank());
      Strings parts = {self + ">0", self + ">1", self + ">2"};
      EXPECT_EQ(group->peers().Swap(parts, kPatience), "");
      EXPECT_EQ(parts, (Strings{"0>" + self, "1>" + self, "2>" + self}));
    });
  }
}

TEST_F(GroupTest, ALateRankEndsTheGroup) {
  const auto ranks = JoinAll(2);
  EXPECT_FALSE(ranks[0]->Gather("", milliseconds(10)).ok());
  EXPECT_TRUE(Says(ranks[1]->status(kPatience), "waited 0.01 s for rank 1"));
}

TEST_F(GroupTest, EveryRankHearsWhyOneFailed) {
  const auto ranks = JoinAll(3);
  ranks[2]->Fail(ResourceExhausted("no room"));
  for (const auto& group : ranks) {
    EXPECT_EQ(group->status(kPatience), ResourceExhausted("rank 2: no room"));
  }
  EXPECT_FALSE(ranks[0]->Broadcast(Lane::kSteps, "").ok());
  EXPECT_FALSE(ranks[1]->Receive(0, Lane::kSteps, kPatience).ok());
}

TEST_F(GroupTest, CallsRunTogetherAndReturnErrors) {
  const auto ranks = JoinAll(3);
  absl::Notification released;
  std::vector<std::unique_ptr<Calls>> calls;
  calls.reserve(ranks.size());
  for (const auto& group : ranks) {
    calls.push_back(std::make_unique<Calls>(
        *group, [&](const std::string& request) -> absl::StatusOr<std::string> {
          if (request == "wait") released.WaitForNotification();
          if (request == "release") released.Notify();
          if (request == "fail") return DataLoss("damaged");
          return request + std::to_string(group->rank());
        }));
  }
  auto waiting = std::async(std::launch::async, [&] {
    return calls[0]->Call({{1, "wait"}}, kPatience);
  });
  EXPECT_EQ(calls[0]->Call({{0, "a"}, {1, "b"}, {2, "c"}}, kPatience).value(),
            (Calls::ByRank{{0, "a0"}, {1, "b1"}, {2, "c2"}}));
  EXPECT_EQ(calls[0]->Call({{1, "release"}, {2, "fail"}}, kPatience).status(),
            DataLoss("rank 2: damaged"));
  EXPECT_EQ(waiting.get().value().at(1), "wait1");
  EXPECT_TRUE(ranks[0]->status().ok());
}

TEST_F(GroupTest, AWrongSecretIsRefusedAndHarmsNobody) {
  GroupOptions options = Options(2, 2, 0);
  options.secret = "right";
  std::future<Joined> leader = Start(options);
  options.host_index = 1;
  options.secret = "wrong";
  EXPECT_TRUE(Says(Group::Join(options).status(), "BATON_WORKER_SECRET"));
  options.secret = "right";
  const Joined follower = Group::Join(options);
  EXPECT_TRUE(follower.ok()) << follower.status();
  EXPECT_TRUE(leader.get().ok());
}

TEST_F(GroupTest, DifferentSettingsAreNamedOnBothSides) {
  GroupOptions options = Options(2, 2, 0);
  options.settings = {{"build", "abc"}, {"--page-size", "16"}};
  std::future<Joined> leader = Start(options);
  options.host_index = 1;
  options.settings[1].second = "32";
  constexpr char kText[] = "--page-size: rank 0 has 16, rank 1 has 32";
  EXPECT_TRUE(Says(Group::Join(options).status(), kText));
  EXPECT_TRUE(Says(leader.get().status(), kText));
}

TEST_F(GroupTest, SaysWhatIsMissingOrWrong) {
  GroupOptions options = Options(3, 3, 0);
  options.join_timeout = milliseconds(20);
  EXPECT_TRUE(Says(Group::Join(options).status(), "have not joined: 1, 2"));
  options.host_index = 2;
  EXPECT_TRUE(Says(Group::Join(options).status(), "joining rank 0 at"));
  EXPECT_TRUE(Says(Group::Join(Options(4, 3, 0)).status(), "among 3 hosts"));
  EXPECT_TRUE(Says(Group::Join(Options(4, 2, 2)).status(), "0 to 1, not 2"));
  options = Options(2, 1, 0);
  options.command.pop_back();
  EXPECT_TRUE(Says(Group::Join(options).status(), "1 exited with status 2"));
}

TEST_F(GroupTest, ASilentConnectionFails) {
  ASSERT_TRUE(port_->Listen().ok());
  const Socket socket =
      Socket::Connect("127.0.0.1", port_->port(), milliseconds(200)).value();
  EXPECT_TRUE(Says(socket.Read(100).status(), "silent for 0.2 s"));
}

TEST_F(GroupTest, HostsStartTheirRanksAndStopInOrder) {
  const auto other_host =
      cli::Process::Start(Options(4, 2, 1).command, STDOUT_FILENO).value();
  std::unique_ptr<Group> group = Group::Join(Options(4, 2, 0)).value();
  const Strings pids = group->Gather("", kPatience).value();
  EXPECT_EQ(pids[2], std::to_string(other_host->pid()));
  group.reset();
  for (const int rank : {1, 2, 3}) ASSERT_TRUE(Ends(pids[rank]));
  while (!other_host->Poll()) std::this_thread::yield();
  EXPECT_TRUE(other_host->Poll()->success);
}

TEST_F(GroupTest, AKilledRankEndsTheRest) {
  const std::unique_ptr<Group> group = Group::Join(Options(3, 1, 0)).value();
  const Strings pids = group->Gather("", kPatience).value();
  kill(std::stoi(pids[2]), SIGKILL);
  EXPECT_TRUE(Says(group->status(kPatience), "rank 2 "));
  EXPECT_TRUE(Ends(pids[1]));
}

TEST_F(GroupTest, AFrozenRankEndsTheGroupAndIsKilled) {
  GroupOptions options = Options(2, 1, 0);
  options.silence = std::chrono::seconds(4);
  const std::unique_ptr<Group> group = Group::Join(options).value();
  const Strings pids = group->Gather("", kPatience).value();
  kill(std::stoi(pids[1]), SIGSTOP);
  EXPECT_TRUE(Says(group->status(kPatience), "rank 1 is lost: it was silent"));
  EXPECT_TRUE(Ends(pids[1]));
}

TEST_F(GroupTest, RanksDieWithTheProcessThatStartedThem) {
  const auto other_host =
      cli::Process::Start(Options(4, 2, 1).command, STDOUT_FILENO,
                          {{"MEMBER_IGNORES_THE_END", "1"}})
          .value();
  const std::unique_ptr<Group> group = Group::Join(Options(4, 2, 0)).value();
  const Strings pids = group->Gather("", kPatience).value();
  other_host->Signal(SIGKILL);
  EXPECT_TRUE(Says(group->status(kPatience), "is lost"));
  for (const int rank : {1, 3}) EXPECT_TRUE(Ends(pids[rank]));
}

TEST(WireTest, RefusesBytesThatAreCutShortOrLeftOver) {
  using Value = std::vector<std::pair<std::string, std::optional<int>>>;
  const Value value = {{"a", 1}, {"", std::nullopt}};
  const std::string bytes = Encode(value);
  Value decoded;
  ASSERT_TRUE(Decode(bytes, decoded));
  EXPECT_EQ(decoded, value);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(Decode(bytes.substr(0, size), decoded));
  }
  EXPECT_FALSE(Decode(bytes + "x", decoded));
  EXPECT_FALSE(Decode(Encode(~uint64_t{0}), decoded));
}

}  // namespace
}  // namespace baton::group
