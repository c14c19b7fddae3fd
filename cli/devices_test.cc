#include "cli/devices.h"

#include <gtest/gtest.h>

#include <set>

#include "absl/strings/str_join.h"
#include "cli/roster.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Seats = std::vector<Seat>;

const Machine kEightGpus{.gpus = 8};

Seating Assign(const Machine& machine, const RoleRequest& prefill,
               const RoleRequest& decode) {
  return AssignDevices(machine, prefill, decode).value();
}

// Such as "0,1 2,3/2": each worker's GPUs, and its sharers unless it has none.
std::string Show(const Seats& seats) {
  return absl::StrJoin(seats, " ", [](std::string* text, const Seat& seat) {
    *text += absl::StrJoin(seat.gpus, ",");
    if (seat.sharers > 1) *text += "/" + std::to_string(seat.sharers);
  });
}

std::string Refusal(const Machine& machine, const RoleRequest& prefill,
                    const RoleRequest& decode) {
  return std::string(
      AssignDevices(machine, prefill, decode).status().message());
}

TEST(AssignDevices, GivesEachWorkerItsOwnGpu) {
  const Seating seating = Assign(kEightGpus, {3}, {5});
  EXPECT_EQ(Show(seating.prefill), "0 1 2");
  EXPECT_EQ(Show(seating.decode), "3 4 5 6 7");
}

TEST(AssignDevices, GivesACombinedServerEveryGpu) {
  EXPECT_EQ(Show(Assign({.gpus = 2}, {0}, {3}).decode), "0/2 1 0/2");
}

TEST(AssignDevices, SharesTheOnlyDevice) {
  for (const int gpus : {0, 1}) {
    const Seating seating = Assign({.gpus = gpus}, {1}, {2});
    EXPECT_EQ(Show(seating.prefill), "0/3");
    EXPECT_EQ(Show(seating.decode), "0/3 0/3");
  }
}

TEST(AssignDevices, NeverIdlesAGpuOrMixesRolesWithoutNeed) {
  for (int gpus = 2; gpus <= 8; ++gpus) {
    for (int prefill = 0; prefill <= 12; ++prefill) {
      for (int decode = 1; decode <= 12; ++decode) {
        SCOPED_TRACE(testing::Message()
                     << gpus << " " << prefill << " " << decode);
        const Seating seating = Assign({.gpus = gpus}, {prefill}, {decode});
        std::set<int> used;
        double memory = 0;
        for (const Seats& role : {seating.prefill, seating.decode}) {
          for (const Seat& seat : role)
            ASSERT_FALSE(used.contains(seat.gpus[0]));
          for (const Seat& seat : role) {
            used.insert(seat.gpus[0]);
            memory += 1.0 / seat.sharers;
          }
        }
        ASSERT_LT(*used.rbegin(), gpus);
        ASSERT_EQ(std::ssize(used), std::min(gpus, prefill + decode));
        ASSERT_NEAR(memory, used.size(), 1e-9);
      }
    }
  }
}

TEST(AssignDevices, FollowsLists) {
  const Seating seating = Assign(kEightGpus, {3, {"7", "5"}}, {2, {"5", "0"}});
  EXPECT_EQ(Show(seating.prefill), "7/2 5/2 7/2");
  EXPECT_EQ(Show(seating.decode), "5/2 0");
}

TEST(AssignDevices, KeepsAnUnlistedRoleOffTheListedGpus) {
  EXPECT_EQ(Show(Assign(kEightGpus, {2}, {2, {"0", "2"}}).prefill), "1 3");
  EXPECT_EQ(Show(Assign(kEightGpus, {1, {"0"}}, {1}).decode), "1");
  EXPECT_EQ(Show(Assign({.gpus = 2}, {2, {"0", "1"}}, {1}).decode), "0/2");
}

TEST(AssignDevices, CountsWithinTheVisibleDevices) {
  const Machine subset{.gpus = 2, .visible_devices = "4,6"};
  EXPECT_EQ(Show(Assign(subset, {1}, {1}).decode), "1");
  EXPECT_EQ(Refusal(subset, {1}, {1, {"6"}}),
            "--decode-gpus: '6' is not a GPU; they are numbered 0 to 1 within "
            "CUDA_VISIBLE_DEVICES=4,6");
}

TEST(AssignDevices, RefusesBadLists) {
  for (const std::string entry : {"8", "-1", "", "x", "0-3", "99999999999"}) {
    EXPECT_EQ(Refusal(kEightGpus, {2, {"0", entry}}, {1}),
              "--prefill-gpus: '" + entry +
                  "' is not a GPU; they are numbered 0 to 7");
  }
  EXPECT_EQ(Refusal({}, {1}, {1, {"0"}}),
            "--decode-gpus was given, but the workers run on the CPU");
}

RoleRequest Groups(int workers, int ranks, std::vector<std::string> gpus = {}) {
  return {workers, std::move(gpus), ranks};
}

std::string Both(int gpus, const RoleRequest& prefill,
                 const RoleRequest& decode) {
  const Seating seating = Assign({.gpus = gpus}, prefill, decode);
  return Show(seating.prefill) + " | " + Show(seating.decode);
}

TEST(AssignDevices, GivesEachRankItsOwnGpu) {
  EXPECT_EQ(Both(8, Groups(2, 2), Groups(1, 4)), "0,1 2,3 | 4,5,6,7");
  EXPECT_EQ(Both(8, Groups(0, 16), Groups(2, 4)), " | 0,1,2,3 4,5,6,7");
  EXPECT_EQ(Both(8, Groups(1, 2), Groups(1, 2, {"2", "0"})), "1,3 | 2,0");
}

TEST(AssignDevices, LetsGroupsShareGpusWithEachOther) {
  EXPECT_EQ(Both(6, Groups(3, 2), Groups(1, 4)), "0,1/3 0,1/3 0,1/3 | 2,3,4,5");
  EXPECT_EQ(Both(4, Groups(1, 4), Groups(2, 2)), "0,1,2,3/2 | 0,1/2 2,3/2");
  EXPECT_EQ(Both(3, Groups(1, 2), Groups(1, 2)), "0,1/2 | 2,0/2");
  EXPECT_EQ(Both(0, Groups(1, 2), Groups(1, 4)), "0,0/6 | 0,0,0,0/6");
}

TEST(AssignDevices, NeverDoublesUpRanksOrOverfillsAGpu) {
  for (int gpus = 4; gpus <= 9; ++gpus) {
    for (int shape = 0; shape < 4 * 4 * 4 * 4; ++shape) {
      const RoleRequest prefill = Groups(shape % 4, 1 + shape / 4 % 4);
      const RoleRequest decode = Groups(1 + shape / 16 % 4, 1 + shape / 64);
      SCOPED_TRACE(Both(gpus, prefill, decode));
      const Seating seating = Assign({.gpus = gpus}, prefill, decode);
      std::vector<double> memory(gpus);
      for (const auto& [seats, ranks] :
           {std::pair(seating.prefill, prefill.ranks),
            std::pair(seating.decode, decode.ranks)}) {
        for (const Seat& seat : seats) {
          ASSERT_EQ(std::ssize(std::set(seat.gpus.begin(), seat.gpus.end())),
                    ranks);
          for (const int gpu : seat.gpus) memory.at(gpu) += 1.0 / seat.sharers;
        }
      }
      ASSERT_LE(std::ranges::max(memory), 1 + 1e-9);
      if (prefill.ranks + decode.ranks > gpus) continue;
      for (const Seat& one : seating.prefill) {
        for (const Seat& other : seating.decode)
          ASSERT_FALSE(one.Overlaps(other));
      }
    }
  }
}

TEST(AssignDevices, SharesAGpuAmongRanksOnlyIfItIsNamedAgain) {
  EXPECT_EQ(Both(1, {1}, Groups(1, 2, {"0", "0"})), "0/3 | 0,0/3");
  EXPECT_TRUE(
      Refusal({.gpus = 2, .visible_devices = "4,6"}, {1}, Groups(1, 4))
          .starts_with("--decode-tp 4 needs 4 GPUs for each worker, but this "
                       "machine has 2 within CUDA_VISIBLE_DEVICES=4,6."));
  EXPECT_TRUE(Refusal(kEightGpus, Groups(1, 2, {"0", "1", "2"}), {1})
                  .starts_with("--prefill-tp 2 takes 2 entries of "
                               "--prefill-gpus for each worker, but it has 3"));
}

absl::StatusOr<Seats> Grow(const Machine& machine, const RoleRequest& prefill,
                           const RoleRequest& decode, const Growth& growth) {
  return AddSeats(machine, prefill, decode, Assign(machine, prefill, decode),
                  growth);
}

TEST(AddSeats, TakesFreeGpusAndThenRefuses) {
  EXPECT_EQ(Show(Grow({.gpus = 4}, {1}, {1}, {.count = 2}).value()), "2 3");
  const absl::Status refusal =
      Grow({.gpus = 4}, {1}, {1}, {.count = 3}).status();
  EXPECT_TRUE(absl::IsFailedPrecondition(refusal));
  EXPECT_TRUE(MessageOf(refusal).starts_with(
      "there is room for 2 more decode workers, not 3"));
}

TEST(AddSeats, KeepsToTheLists) {
  const RoleRequest listed{1, {"5", "6"}};
  EXPECT_EQ(Show(Grow(kEightGpus, {1}, listed, {.count = 1}).value()), "6");
  EXPECT_FALSE(Grow(kEightGpus, {1}, listed, {.count = 2}).ok());
  EXPECT_EQ(
      Show(
          Grow(kEightGpus, {1}, listed, {.prefill = true, .count = 5}).value()),
      "1 2 3 4 7");
}

TEST(AddSeats, SharesAGpuOnlyWhereMemoryIsUnclaimed) {
  const Machine one{.gpus = 1};
  EXPECT_FALSE(Grow(one, {1}, {1}, {.count = 1, .sharers = 2}).ok());
  Growth modest{.count = 1, .memory_fraction = 0.6, .sharers = 2};
  EXPECT_EQ(Show(Grow(one, {1}, {1}, modest).value()), "0/2");
  modest.count = 2;
  EXPECT_FALSE(Grow(one, {1}, {1}, modest).ok());
  // Beside its own role, where no prompt will stall it.
  EXPECT_EQ(
      Show(Grow({.gpus = 2}, {1}, {1}, {.count = 2, .pools_are_fixed = true})
               .value()),
      "1 1");
}

TEST(AddSeats, GivesTheHostsMemoryInSmallerShares) {
  Growth growth{.count = 2, .ranks_after = 4, .memory_fraction = 0.25};
  EXPECT_EQ(Show(Grow({}, {1}, {1}, growth).value()), "0/4 0/4");
  growth.memory_fraction = 0.8;
  EXPECT_FALSE(Grow({}, {1}, {1}, growth).ok());
}

TEST(AddSeats, AddsOnlyWholeGroups) {
  const RoleRequest pairs = Groups(1, 2);
  EXPECT_EQ(Show(Grow(kEightGpus, {1}, pairs, {.count = 2}).value()),
            "3,4 5,6");
  EXPECT_TRUE(
      MessageOf(Grow(kEightGpus, {1}, pairs, {.count = 3}).status())
          .starts_with(
              "there is room for 2 more decode workers of 2 ranks, not 3"));
  const RoleRequest listed = Groups(1, 2, {"4", "5", "7", "7"});
  EXPECT_EQ(Show(Grow(kEightGpus, {1}, listed, {.count = 1}).value()), "7,7/2");
  EXPECT_FALSE(Grow(kEightGpus, {1}, listed, {.count = 2}).ok());
  const Growth prefill{.prefill = true, .count = 1, .pools_are_fixed = true};
  EXPECT_TRUE(MessageOf(Grow({.gpus = 2}, Groups(0, 4), {1}, prefill).status())
                  .starts_with("--prefill-tp 4 needs 4 GPUs"));
}

// What a worker is told about its device.
std::string DeviceArguments(const Machine& machine,
                            const ServerOptions& options, const Seat& seat) {
  std::string line;
  for (const std::string& word :
       DescribeChild(options, {.machine = machine},
                     {.role = Role::kDecode, .seat = seat})
           .command) {
    if (word == "cpu" || word == "cuda" || word.starts_with("--gpu") ||
        word.starts_with("--memory")) {
      line += " " + word;
    }
  }
  return line;
}

TEST(DescribeChild, DividesADeviceAmongItsSharers) {
  EXPECT_EQ(DeviceArguments(kEightGpus, {}, {{3}, 2}),
            " cuda --gpu=3 --memory-fraction=0.45");
  EXPECT_EQ(DeviceArguments(kEightGpus, {}, {{0}}),
            " cuda --gpu=0 --memory-fraction=0.9");
  EXPECT_EQ(DeviceArguments({}, {.memory_fraction = 0.5}, {{0}, 2}),
            " cpu --memory-fraction=0.25");
  EXPECT_EQ(
      DeviceArguments(kEightGpus, {.groups = {.decode_tp = 2}}, {{5, 5}, 2}),
      " cuda --gpus=5,5 --memory-fraction=0.45");
}

// Each child's NCCL_HOSTID, or "-": prefill, decode, then the router.
std::string NcclHosts(const std::string& transport, const RoleRequest& prefill,
                      const RoleRequest& decode) {
  const ServerOptions options{
      .prefill = prefill, .decode = decode, .transport = transport};
  const Deployment deployment{.machine = kEightGpus};
  Roster roster(options, deployment);
  BATON_CHECK(roster.Populate().ok());
  std::string hosts;
  for (const ChildSpec& child : roster.DescribeAll()) {
    const auto host = child.environment.find("NCCL_HOSTID");
    hosts += (host == child.environment.end() ? "-" : host->second) + " ";
  }
  return hosts;
}

TEST(DescribeChild, GivesNcclHostsOnlyToPeersOnOneGpu) {
  EXPECT_EQ(NcclHosts("nccl", {2, {"0", "1"}}, {2, {"1"}}),
            "- baton-prefill-1 baton-decode-0 baton-decode-1 - ");
  EXPECT_EQ(NcclHosts("nccl", {1}, {1}), "- - - ");
  EXPECT_EQ(NcclHosts("nccl", {2, {"0"}}, {1, {"1"}}), "- - - - ");
  EXPECT_EQ(NcclHosts("ucx", {1, {"0"}}, {1, {"0"}}), "- - - ");
}

}  // namespace
}  // namespace baton::cli
