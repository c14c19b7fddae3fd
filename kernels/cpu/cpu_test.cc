// What is particular to the CPU back end. The ops are tested in ../tests.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <stdexcept>
#include <thread>
#include <vector>

#include "kernels/cpu/host_limits.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/stream.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/device.h"

namespace baton::kernels::cpu {
namespace {

constexpr auto kDeadline = std::chrono::seconds(60);
constexpr int64_t kLargeCost = 1 << 30;

class HostLimitsTest : public testing::Test {
 protected:
  HostLimitsTest() {
    Write("/proc/meminfo",
          "MemTotal: 1000 kB\nMemFree: 100 kB\nMemAvailable: 600 kB\n");
  }
  ~HostLimitsTest() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) {
    const std::filesystem::path file = root_ + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }

  const std::string root_ =
      testing::TempDir() + "baton_limits_" + std::to_string(getpid());
};

TEST_F(HostLimitsTest, UnlimitedCgroupLeavesTheMachine) {
  const int cores = UsableCores(root_);
  Write("/proc/self/cgroup", "0::/\n");
  Write("/sys/fs/cgroup/cpu.max", "max 100000\n");
  Write("/sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(UsableCores(root_), cores);
  EXPECT_EQ(UsableMemory(root_).total, 1000 * 1024);
  EXPECT_EQ(UsableMemory(root_).free, 600 * 1024);
}

TEST_F(HostLimitsTest, AnAncestorsLimitsApply) {
  Write("/proc/self/cgroup", "0::/pods/mine\n");
  Write("/sys/fs/cgroup/pods/cpu.max", "50000 100000\n");
  Write("/sys/fs/cgroup/pods/memory.max", "5000\n");
  Write("/sys/fs/cgroup/pods/memory.current", "4000\n");
  Write("/sys/fs/cgroup/pods/memory.stat",
        "anon 2500\ninactive_file 1000\nactive_file 500\n");
  Write("/sys/fs/cgroup/pods/mine/cpu.max", "400000 100000\n");
  Write("/sys/fs/cgroup/pods/mine/memory.max", "9000\n");
  EXPECT_EQ(UsableCores(root_), 1);
  EXPECT_EQ(UsableMemory(root_).total, 5000);
  EXPECT_EQ(UsableMemory(root_).free, 2500);
}

TEST_F(HostLimitsTest, ReadsVersionOneInAContainer) {
  Write("/proc/self/cgroup", "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n");
  Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  Write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  Write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n");
  Write("/sys/fs/cgroup/memory/memory.usage_in_bytes", "8100\n");
  EXPECT_EQ(UsableCores(root_), 1);
  EXPECT_EQ(UsableMemory(root_).total, 8000);
  EXPECT_EQ(UsableMemory(root_).free, 0);
}

TEST(ThreadPoolTest, RunsEveryTaskOnce) {
  ThreadPool pool(4);
  for (int loop = 0; loop < 3000; ++loop) {
    // Now and then, long enough for the followers to fall asleep.
    if (loop % 100 == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::vector<int> runs(loop % 70);
    std::vector<int> runs_by_thread(pool.threads());
    pool.For(runs.size(), kLargeCost, [&](int64_t task, int thread) {
      ++runs[task];
      ++runs_by_thread[thread];
    });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

TEST(ThreadPoolTest, SmallLoopStaysOnTheLeader) {
  ThreadPool pool(4);
  pool.For(20, /*cost=*/10, [](int64_t, int thread) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    EXPECT_EQ(thread, 0);
  });
}

TEST(ThreadPoolTest, OthersTakeOverFromAStalledThread) {
  ThreadPool pool(2);
  std::promise<void> rest_done;
  std::atomic<int> done = 0;
  pool.For(4, kLargeCost, [&](int64_t task, int) {
    if (task == 0) {
      EXPECT_EQ(rest_done.get_future().wait_for(kDeadline),
                std::future_status::ready);
    } else if (++done == 3) {
      rest_done.set_value();
    }
  });
}

TEST(StreamTest, MarkIsPendingWhileWorkRuns) {
  std::promise<void> release;
  Stream stream;
  const uint64_t before = stream.Mark();
  stream.Push([&] { release.get_future().wait_for(kDeadline); });
  const uint64_t after = stream.Mark();
  EXPECT_EQ(stream.Wait(before, kDeadline), Event::State::kDone);
  EXPECT_EQ(stream.Wait(after, std::chrono::milliseconds(2)),
            Event::State::kPending);
  release.set_value();
  EXPECT_EQ(stream.Wait(after, std::chrono::microseconds::max()),
            Event::State::kDone);
}

TEST(StreamTest, KeepsOrderPastAFullQueue) {
  int next = 0;
  Stream stream;
  stream.Push(
      [] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); });
  for (int i = 0; i < 50'000; ++i) {
    stream.Push([&next, i] { next += next == i ? 1 : 0; });
  }
  ASSERT_EQ(stream.Wait(stream.Mark(), kDeadline), Event::State::kDone);
  EXPECT_EQ(next, 50'000);
}

TEST(StreamTest, FailureIsSticky) {
  bool ran = false;
  Stream stream;
  stream.Push([] { throw std::runtime_error("first"); });
  stream.Push([&] { ran = true; });
  EXPECT_EQ(stream.Wait(stream.Mark(), kDeadline), Event::State::kFailed);
  stream.Fail("second");
  EXPECT_EQ(stream.error(), "first");
  EXPECT_FALSE(ran);
}

TEST(CpuMatrixTest, ReadsWeightsInPlaceWhenThatIsExact) {
  const std::byte data[16] = {};
  const auto in_place = [&](DType stored, DType activations) {
    const HostMatrix part = {data, stored, 2, 2};
    std::string error;
    return CpuMatrix::Load({&part, 1}, activations, error)->Row(0) == data;
  };
  EXPECT_TRUE(in_place(DType::kBFloat16, DType::kBFloat16));
  EXPECT_TRUE(in_place(DType::kBFloat16, DType::kFloat32));
  EXPECT_TRUE(in_place(DType::kFloat32, DType::kFloat32));
  EXPECT_FALSE(in_place(DType::kFloat32, DType::kBFloat16));
  EXPECT_FALSE(in_place(DType::kFloat16, DType::kFloat32));
}

TEST(CpuDeviceTest, LargeBufferTakesNoMemoryUntilUsed) {
  constexpr size_t kBytes = 64 << 20;
  const auto device = OpenCpuDevice(1);
  const Buffer buffer = device->Allocate(kBytes);
  std::vector<unsigned char> resident(kBytes / sysconf(_SC_PAGESIZE));
  ASSERT_EQ(mincore(buffer.get(), kBytes, resident.data()), 0);
  EXPECT_EQ(std::ranges::count(resident, 0), std::ssize(resident));
}

TEST(CpuDeviceTest, WrongShapeFailsTheDeviceByName) {
  const auto device = OpenCpuDevice(1);
  float data[6] = {};
  const HostMatrix part = {data, DType::kFloat32, 2, 3};
  const auto matrix = device->LoadMatrix({&part, 1}, DType::kFloat32);
  const Rows rows = {data, DType::kFloat32, 1, 2, 2};
  device->MatMul(rows, *matrix, nullptr, rows);
  EXPECT_EQ(device->Record()->Wait(kDeadline), Event::State::kFailed);
  EXPECT_EQ(device->error(),
            "a product with 2 inputs and 2 outputs was given weights of shape "
            "[2, 3]");
}

TEST(CpuDeviceTest, GraphCannotHoldACopy) {
  const auto device = OpenCpuDevice(1);
  int value = 0;
  EXPECT_EQ(device->Capture([&] { device->Upload(&value, &value, 4); }),
            nullptr);
  EXPECT_EQ(device->error(), "Upload was called while capturing a graph");
}

}  // namespace
}  // namespace baton::kernels::cpu
