#include "cli/devices.h"

#include <gtest/gtest.h>

#include <set>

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

std::string Refusal(const Machine& machine, const RoleRequest& prefill,
                    const RoleRequest& decode) {
  return std::string(
      AssignDevices(machine, prefill, decode).status().message());
}

TEST(AssignDevices, GivesEachWorkerItsOwnGpu) {
  const Seating seating = Assign(kEightGpus, {3}, {5});
  EXPECT_EQ(seating.prefill, (Seats{{0}, {1}, {2}}));
  EXPECT_EQ(seating.decode, (Seats{{3}, {4}, {5}, {6}, {7}}));
}

TEST(AssignDevices, GivesACombinedServerEveryGpu) {
  EXPECT_EQ(Assign({.gpus = 2}, {0}, {3}).decode, (Seats{{0, 2}, {1}, {0, 2}}));
}

TEST(AssignDevices, SharesTheOnlyDevice) {
  for (const int gpus : {0, 1}) {
    const Seating seating = Assign({.gpus = gpus}, {1}, {2});
    EXPECT_EQ(seating.prefill, (Seats{{0, 3}}));
    EXPECT_EQ(seating.decode, (Seats{{0, 3}, {0, 3}}));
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
          for (const Seat& seat : role) ASSERT_FALSE(used.contains(seat.gpu));
          for (const Seat& seat : role) {
            used.insert(seat.gpu);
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
  EXPECT_EQ(seating.prefill, (Seats{{7, 2}, {5, 2}, {7, 2}}));
  EXPECT_EQ(seating.decode, (Seats{{5, 2}, {0}}));
}

TEST(AssignDevices, KeepsAnUnlistedRoleOffTheListedGpus) {
  EXPECT_EQ(Assign(kEightGpus, {2}, {2, {"0", "2"}}).prefill,
            (Seats{{1}, {3}}));
  EXPECT_EQ(Assign(kEightGpus, {1, {"0"}}, {1}).decode, (Seats{{1}}));
  EXPECT_EQ(Assign({.gpus = 2}, {2, {"0", "1"}}, {1}).decode, (Seats{{0, 2}}));
}

TEST(AssignDevices, CountsWithinTheVisibleDevices) {
  const Machine subset{.gpus = 2, .visible_devices = "4,6"};
  EXPECT_EQ(Assign(subset, {1}, {1}).decode, (Seats{{1}}));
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

absl::StatusOr<Seats> Grow(const Machine& machine, const RoleRequest& prefill,
                           const RoleRequest& decode, const Growth& growth) {
  return AddSeats(machine, prefill, decode, Assign(machine, prefill, decode),
                  growth);
}

TEST(AddSeats, TakesFreeGpusAndThenRefuses) {
  EXPECT_EQ(Grow({.gpus = 4}, {1}, {1}, {.count = 2}).value(),
            (Seats{{2}, {3}}));
  const absl::Status refusal =
      Grow({.gpus = 4}, {1}, {1}, {.count = 3}).status();
  EXPECT_TRUE(absl::IsFailedPrecondition(refusal));
  EXPECT_TRUE(MessageOf(refusal).starts_with(
      "there is room for 2 more decode workers, not 3"));
}

TEST(AddSeats, KeepsToTheLists) {
  const RoleRequest listed{1, {"5", "6"}};
  EXPECT_EQ(Grow(kEightGpus, {1}, listed, {.count = 1}).value(), (Seats{{6}}));
  EXPECT_FALSE(Grow(kEightGpus, {1}, listed, {.count = 2}).ok());
  EXPECT_EQ(
      Grow(kEightGpus, {1}, listed, {.prefill = true, .count = 5}).value(),
      (Seats{{1}, {2}, {3}, {4}, {7}}));
}

TEST(AddSeats, SharesAGpuOnlyWhereMemoryIsUnclaimed) {
  const Machine one{.gpus = 1};
  EXPECT_FALSE(Grow(one, {1}, {1}, {.count = 1, .sharers = 2}).ok());
  Growth modest{.count = 1, .memory_fraction = 0.6, .sharers = 2};
  EXPECT_EQ(Grow(one, {1}, {1}, modest).value(), (Seats{{0, 2}}));
  modest.count = 2;
  EXPECT_FALSE(Grow(one, {1}, {1}, modest).ok());
  // Beside its own role, where no prompt will stall it.
  EXPECT_EQ(Grow({.gpus = 2}, {1}, {1}, {.count = 2, .pools_are_fixed = true})
                .value(),
            (Seats{{1}, {1}}));
}

TEST(AddSeats, GivesTheHostsMemoryInSmallerShares) {
  Growth growth{.count = 2, .workers_after = 4, .memory_fraction = 0.25};
  EXPECT_EQ(Grow({}, {1}, {1}, growth).value(), (Seats{{0, 4}, {0, 4}}));
  growth.memory_fraction = 0.8;
  EXPECT_FALSE(Grow({}, {1}, {1}, growth).ok());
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
  EXPECT_EQ(DeviceArguments(kEightGpus, {}, {3, 2}),
            " cuda --gpu=3 --memory-fraction=0.45");
  EXPECT_EQ(DeviceArguments(kEightGpus, {}, {0}),
            " cuda --gpu=0 --memory-fraction=0.9");
  EXPECT_EQ(DeviceArguments({}, {.memory_fraction = 0.5}, {0, 2}),
            " cpu --memory-fraction=0.25");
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
