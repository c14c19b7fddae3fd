// Ranks are processes. On CUDA they share GPU 0.
#include <gtest/gtest.h>
#include <unistd.h>

#include <stdexcept>

#include "kernels/exchange.h"
#include "kernels/tests/collectives/checks.h"
#include "kernels/tests/collectives/forked_ranks.h"

namespace baton::kernels::test {
namespace {

using std::chrono::milliseconds;

// Small slots, so that messages of a modest size take several.
constexpr LinkOptions kPatient{.timeout = std::chrono::minutes(2),
                               .slot_bytes = 256 << 10};

void Require(bool condition, const std::string& otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

// A process that has used CUDA cannot fork one that does.
bool HasGpu() {
  static const bool has_gpu = RunRanks(1, [](Peers&) {
                                Require(CountCudaDevices() > 0, "no GPU");
                              }).empty();
  return has_gpu;
}

class CollectivesTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (on_gpu() && !HasGpu()) GTEST_SKIP() << "no GPU";
  }

  static bool on_gpu() { return GetParam().kind == DeviceKind::kCuda; }
  static std::string mapped() {
    return on_gpu() ? "peer-mapped memory" : "shared memory";
  }

  static std::string CheckAll(int32_t size, CollectivePath path,
                              const std::string& description) {
    return RunRanks(size, [&](Peers& peers) {
      Rig rig(GetParam(), /*threads=*/1);
      std::string error;
      const std::unique_ptr<Communicator> ranks =
          Communicator::Join(rig.device(), peers, {path, kPatient}, error);
      Require(ranks != nullptr, error);
      Require(ranks->Describe() == description, ranks->Describe());
      CheckAllReduce(rig, *ranks);
      // The rest do not depend on the number of rounds.
      if (path != CollectivePath::kOneShot &&
          path != CollectivePath::kTwoShot) {
        CheckAllGather(rig, *ranks);
        CheckAllToAll(rig, *ranks);
        CheckDispatchAndCombine(rig, *ranks);
        CheckMergeAttention(rig, *ranks);
      }
      Require(NoRankFailed(peers, kPatient, error), error);
    });
  }

  // Rank 0 launches a graph of exchanges that rank 1 never joins. Its device
  // must fail, with an error that contains `cause`.
  enum class Absence : uint8_t { kDead, kSilent, kSilentUntilAbort };
  static std::string CheckFailure(bool fallback, Absence absence,
                                  const std::string& cause) {
    return RunRanks(2, [&](ForkedPeers& peers) {
      Rig rig(GetParam(), /*threads=*/1);
      Device& device = rig.device();
      LinkOptions options = kPatient;
      if (absence != Absence::kSilentUntilAbort) {
        options.timeout = milliseconds(200);
      }
      std::string error;
      const std::unique_ptr<Links> links =
          fallback ? device.collectives().OpenFallback(peers, options, error)
                   : device.collectives().MapMemory(peers, options, error);
      Require(links != nullptr, error);
      if (peers.rank() == 1) {
        if (absence != Absence::kDead) peers.Outlive(0);
        _exit(0);
      }
      const Blocks rows{.data = rig.Poisoned<std::byte>(16), .limit = 16};
      const std::unique_ptr<Graph> graph = device.Capture([&] {
        for (int i = 0; i < 3; ++i) {
          links->Run(
              {.team = 2, .rows = 1, .width = 16, .from = rows, .to = rows});
        }
      });
      if (graph) graph->Launch();
      const std::unique_ptr<Event> done = device.Record();
      if (absence == Absence::kSilentUntilAbort) {
        Require(done->Wait(milliseconds(50)) == Event::State::kPending,
                "it did not wait");
        links->Abort(cause);
      }
      Require(done->Wait(std::chrono::minutes(1)) == Event::State::kFailed,
              "the device did not fail");
      Require(device.error().find(cause) != std::string::npos, device.error());
      // Destroying the links waits until the device has stopped waiting.
    });
  }
};

TEST_P(CollectivesTest, FourRanksSumInOneShot) {
  EXPECT_EQ(CheckAll(4, CollectivePath::kOneShot, mapped() + ", one-shot"), "");
}

TEST_P(CollectivesTest, FourRanksSumInTwoShots) {
  EXPECT_EQ(CheckAll(4, CollectivePath::kTwoShot, mapped() + ", two-shot"), "");
}

constexpr char kBySize[] = ", one-shot up to 256 KiB and two-shot above";

TEST_P(CollectivesTest, FourRanksUseTheFallback) {
  const std::string name = on_gpu() ? "NCCL" : "sockets";
  EXPECT_EQ(CheckAll(4, CollectivePath::kFallback, name + kBySize), "");
}

TEST_P(CollectivesTest, RanksChooseMappedMemory) {
  for (const int32_t size : {3, 4}) {
    EXPECT_EQ(CheckAll(size, CollectivePath::kAuto, mapped() + kBySize), "");
  }
}

TEST_P(CollectivesTest, ALostRankFailsTheDevice) {
  const std::string cause = "did not reach a collective within 200 ms";
  EXPECT_EQ(CheckFailure(false, Absence::kSilent, "rank 1 " + cause), "");
  EXPECT_EQ(CheckFailure(false, Absence::kDead, "rank 1 " + cause), "");
}

TEST_P(CollectivesTest, ALostRankFailsTheFallback) {
  EXPECT_EQ(CheckFailure(true, Absence::kSilent, "did not reach"), "");
  EXPECT_EQ(CheckFailure(true, Absence::kDead, ""), "");
}

TEST_P(CollectivesTest, AbortEndsAWait) {
  EXPECT_EQ(CheckFailure(false, Absence::kSilentUntilAbort, "given up"), "");
}

std::vector<Backend> BackendsInBFloat16() {
  std::vector<Backend> backends = Backends();
  std::erase_if(backends, [](const Backend& backend) {
    return backend.dtype != DType::kBFloat16;
  });
  return backends;
}

INSTANTIATE_TEST_SUITE_P(, CollectivesTest,
                         testing::ValuesIn(BackendsInBFloat16()),
                         [](const auto& info) { return NameOf(info.param); });

}  // namespace
}  // namespace baton::kernels::test
