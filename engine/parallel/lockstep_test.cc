// Whole groups on the CPU back end, with the graphs that only a GPU uses in
// service. Each rank is a thread, as a host of its own.
#include <gtest/gtest.h>

#include <future>
#include <set>

#include "common/listener.h"
#include "engine/parallel/follower.h"
#include "engine/testing/requests.h"
#include "group/group.h"

namespace baton {
namespace {

// It has three heads, twelve experts and an MTP layer.
constexpr char kModel[] = "tests/fixtures/deepseek_v3";
constexpr std::chrono::minutes kPatience(1);
constexpr Parallelism kTensor = {.ranks = 3};
constexpr Parallelism kData = {.ranks = 4, .data_parallel = true};

struct Rank {
  std::unique_ptr<group::Group> group;
  std::unique_ptr<kernels::Device> device = kernels::OpenCpuDevice(1);
  std::unique_ptr<LoadedModel> model;
  std::future<absl::Status> following;
};

class RunningGroup {
 public:
  using Adjust = std::function<void(int32_t rank, LoadOptions&)>;

  RunningGroup(
      const EngineOptions& options, bool graphs,
      const Adjust& adjust = [](int32_t, LoadOptions&) {})
      : ranks_(options.parallelism.ranks) {
    const auto port =
        Listener::Bind("127.0.0.1", 0, Listener::AnyIpv4::kIpv4).value();
    const auto start = [&](int32_t number) {
      Rank& rank = ranks_[number];
      rank.group = group::Group::Join({.size = size(),
                                       .hosts = size(),
                                       .host_index = number,
                                       .leader_host = "127.0.0.1",
                                       .port = port->port(),
                                       .silence = kPatience})
                       .value();
      Plan plan = MakePlan(kModel, options, kernels::DeviceKind::kCpu).value();
      plan.shard.rank = number;
      LoadOptions load{.capture_graphs = graphs, .group = rank.group.get()};
      load.collectives.links.timeout = kPatience;
      adjust(number, load);
      rank.model = LoadedModel::Load(kModel, plan, load, *rank.device).value();
    };
    {
      std::vector<std::jthread> starting(size());
      for (int32_t i = 0; i < size(); ++i) starting[i] = std::jthread(start, i);
    }
    engine_.emplace(*ranks_[0].model, *ranks_[0].device,
                    SchedulerOptionsFor(*ranks_[0].model));
  }

  ~RunningGroup() { ranks_[0].group->Fail(Cancelled("the test is over")); }

  void Follow() {
    for (Rank& rank : std::span(ranks_).subspan(1)) {
      rank.following =
          std::async(std::launch::async, FollowSteps, std::ref(*rank.model));
    }
  }

  int32_t size() const { return static_cast<int32_t>(ranks_.size()); }
  Rank& operator[](int32_t rank) { return ranks_[rank]; }
  Engine* operator->() { return &*engine_; }

 private:
  std::vector<Rank> ranks_;
  std::optional<Engine> engine_;
};

EngineOptions OptionsOf(const Parallelism& parallelism) {
  return {.kv_pages = 40,
          .max_context = 200,
          .max_running = 4,
          .parallelism = parallelism};
}

// Some are masked, and one is scored.
Request MixedRequest(int32_t i) {
  Request request = RequestNumber(i);
  request.max_tokens = 6 + 3 * i;
  if (i % 4 == 1) request.constraint = std::make_shared<SumConstraint>();
  request.scores_prompt = i == 2;
  return request;
}

constexpr int32_t kRequests = 9;

std::vector<Output> ServeTogether(RunningGroup& group) {
  std::vector<std::unique_ptr<Ticket>> tickets(kRequests);
  for (int32_t i = 0; i < kRequests; ++i)
    tickets[i] = group->Submit(MixedRequest(i), HandOff::kNone).value();
  std::vector<Output> outputs(kRequests);
  for (int32_t i = 0; i < kRequests; ++i) outputs[i] = Collect(*tickets[i]);
  return outputs;
}

class Lockstep : public testing::TestWithParam<Parallelism> {};

TEST_P(Lockstep, GraphsDraftsAndNeighboursChangeNoBit) {
  EngineOptions options = OptionsOf(GetParam());
  std::vector<Output> alone(kRequests);
  {
    RunningGroup group(options, /*graphs=*/false);
    group.Follow();
    for (int32_t i = 0; i < kRequests; ++i)
      alone[i] =
          Collect(*group->Submit(MixedRequest(i), HandOff::kNone).value());
  }
  options.chunk_tokens = 16;
  // Dynamic budgets are calibrated, and then differ in depth from rank to rank.
  for (const auto& [draft, budget, graphs] : {std::tuple{"none", "fixed", true},
                                              {"mtp", "fixed", false},
                                              {"mtp", "dynamic", true}}) {
    options.draft = draft;
    options.draft_budget = budget;
    RunningGroup group(options, graphs);
    group.Follow();
    EXPECT_EQ(ServeTogether(group), alone) << draft << " " << budget;
    EXPECT_EQ(group->stats().speculation.proposed[0] > 0,
              options.draft == "mtp");
    EXPECT_EQ(group->stats().requests, 0);
  }
}

TEST_P(Lockstep, AFailedRankEndsTheRequestsAndTheOtherRanks) {
  RunningGroup group(OptionsOf(GetParam()), /*graphs=*/false);
  const auto ticket = group->Submit(RequestNumber(3), HandOff::kNone).value();
  // The first step now waits in a collective, for ranks that have yet to
  // follow.
  EXPECT_TRUE(ticket->Wait(kPatience).value_or(Update{}).admitted);
  group[2].group->Fail(Internal("its fan has stopped"));
  const absl::Status status = ticket->Wait(kPatience).value_or(Update{}).status;
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_TRUE(MessageOf(status).ends_with("rank 2: its fan has stopped"))
      << status;
  EXPECT_TRUE(MessageOf(FollowSteps(*group[1].model))
                  .ends_with("rank 2: its fan has stopped"));
}

INSTANTIATE_TEST_SUITE_P(, Lockstep, testing::Values(kTensor, kData),
                         [](const auto& info) {
                           return info.param.data_parallel ? "Data" : "Tensor";
                         });

TEST(SharedSteps, ATokenThatARankDisputesIsNeverDelivered) {
  RunningGroup group(OptionsOf(kTensor), /*graphs=*/false);
  ASSERT_TRUE(group[2].group->Send(0, group::Lane::kSteps, "another").ok());
  group.Follow();
  const auto ticket = group->Submit(RequestNumber(0), HandOff::kNone).value();
  Update update;
  while (update.status.ok() && update.tokens.empty())
    update = ticket->Wait(kPatience).value_or(Update{Internal("no news")});
  EXPECT_TRUE(update.tokens.empty());
  EXPECT_TRUE(MessageOf(update.status).starts_with("ranks 0 and 2 sampled"))
      << update.status;
}

TEST(Pools, AllHaveTheSizeOfTheSmallest) {
  EngineOptions options = OptionsOf(kTensor);
  options.kv_pages = options.max_context = 0;
  const auto total =
      static_cast<double>(kernels::OpenCpuDevice(1)->memory().total);
  const int64_t page_bytes =
      MakePlan(kModel, options, kernels::DeviceKind::kCpu)->layout.page_bytes;
  RunningGroup group(
      options, /*graphs=*/false, [&](int32_t rank, LoadOptions& load) {
        load.memory_fraction =
            (rank == 1 ? 9.5 : 50) * static_cast<double>(page_bytes) / total;
      });
  for (int32_t rank = 0; rank < group.size(); ++rank) {
    EXPECT_EQ(group[rank].model->plan().pool_pages, 9);
    EXPECT_EQ(group[rank].model->plan().max_context, 9 * 16 - 1);
  }
}

TEST(OwnSteps, HandOffsNameTheRankThatHasTheirPages) {
  RunningGroup group(OptionsOf(kData), /*graphs=*/false);
  group.Follow();
  std::vector<std::unique_ptr<Ticket>> tickets;
  std::set<int32_t> owners;
  for (const HandOff hand_off : {HandOff::kImport, HandOff::kExport,
                                 HandOff::kImport, HandOff::kExport}) {
    const auto number = static_cast<int32_t>(tickets.size());
    tickets.push_back(group->Submit(RequestNumber(number), hand_off).value());
  }
  for (const auto& ticket : tickets) {
    Update update;
    while (update.status.ok() && !update.reservation && update.finished.empty())
      update = ticket->Wait(kPatience).value_or(Update{Internal("no news")});
    ASSERT_TRUE(update.status.ok()) << update.status;
    owners.insert(update.reservation ? update.reservation->rank
                                     : update.finished.front().rank);
  }
  EXPECT_EQ(owners, (std::set{0, 1, 2, 3}));
}

}  // namespace
}  // namespace baton
