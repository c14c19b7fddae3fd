#include "cli/devices.h"

#include <gtest/gtest.h>

#include <set>

#include "cli/children.h"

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

// What each worker is told about its device.
std::vector<std::string> DeviceArguments(const Machine& machine,
                                         const ServerOptions& options) {
  const Deployment deployment{
      .machine = machine,
      .seating = Assign(machine, options.prefill, options.decode),
      .prefill_ports = std::vector<int>(options.prefill.workers),
      .decode_ports = std::vector<int>(options.decode.workers)};
  std::vector<std::string> lines;
  for (const ChildSpec& child : DescribeChildren(options, deployment)) {
    if (child.role == Role::kRouter) continue;
    lines.push_back(child.name);
    for (const std::string& word : child.command) {
      if (word == "cpu" || word == "cuda" || word.starts_with("--gpu") ||
          word.starts_with("--memory")) {
        lines.back() += " " + word;
      }
    }
  }
  return lines;
}

TEST(DescribeChildren, DividesAGpuAmongItsSharers) {
  const ServerOptions options{.prefill = {2, {"3"}}};
  EXPECT_EQ(DeviceArguments(kEightGpus, options),
            (std::vector<std::string>{
                "prefill-0 cuda --gpu=3 --memory-fraction=0.45",
                "prefill-1 cuda --gpu=3 --memory-fraction=0.45",
                "decode-0 cuda --gpu=0 --memory-fraction=0.9"}));
}

TEST(DescribeChildren, DividesTheHostsMemory) {
  EXPECT_EQ(DeviceArguments({}, {.memory_fraction = 0.5}),
            (std::vector<std::string>{"prefill-0 cpu --memory-fraction=0.25",
                                      "decode-0 cpu --memory-fraction=0.25"}));
}

// Each child's NCCL_HOSTID, or "-": prefill, decode, then the router.
std::string NcclHosts(const std::string& transport, const RoleRequest& prefill,
                      const RoleRequest& decode) {
  const Deployment deployment{
      .machine = kEightGpus,
      .seating = Assign(kEightGpus, prefill, decode),
      .prefill_ports = std::vector<int>(prefill.workers),
      .decode_ports = std::vector<int>(decode.workers)};
  std::string hosts;
  for (const ChildSpec& child :
       DescribeChildren({.transport = transport}, deployment)) {
    const auto host = child.environment.find("NCCL_HOSTID");
    hosts += (host == child.environment.end() ? "-" : host->second) + " ";
  }
  return hosts;
}

TEST(DescribeChildren, GivesNcclHostsOnlyToPeersOnOneGpu) {
  EXPECT_EQ(NcclHosts("nccl", {2, {"0", "1"}}, {2, {"1"}}),
            "- baton-prefill-1 baton-decode-0 baton-decode-1 - ");
  EXPECT_EQ(NcclHosts("nccl", {1}, {1}), "- - - ");
  EXPECT_EQ(NcclHosts("nccl", {2, {"0"}}, {1, {"1"}}), "- - - - ");
  EXPECT_EQ(NcclHosts("ucx", {1, {"0"}}, {1, {"0"}}), "- - - ");
}

}  // namespace
}  // namespace baton::cli
