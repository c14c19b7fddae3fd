// Memory, the stream, graphs and checksums.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <thread>
#include <vector>

#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

using DeviceTest = ConformanceTest;
BATON_ON_EVERY_BACKEND(DeviceTest);

constexpr auto kDeadline = std::chrono::seconds(60);

TEST_P(DeviceTest, DescribesItself) {
  Rig rig(GetParam());
  const DeviceInfo& info = rig.device().info();
  EXPECT_EQ(info.kind, GetParam().kind);
  EXPECT_NE(info.name, "");
  EXPECT_TRUE(info.numerics.starts_with(rig.on_cpu() ? "cpu/" : "cuda/"));
  const MemoryInfo memory = rig.device().memory();
  EXPECT_GT(memory.free, 0);
  EXPECT_LE(memory.free, memory.total);
  EXPECT_EQ(rig.device().error(), "");
}

TEST_P(DeviceTest, AllocationsAreAligned) {
  Rig rig(GetParam());
  for (const size_t bytes : {1, 100, 4097, 3 << 20}) {
    const Buffer buffer = rig.device().Allocate(bytes);
    ASSERT_NE(buffer, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % 256, 0) << bytes;
  }
}

TEST_P(DeviceTest, SurvivesRunningOutOfMemory) {
  Rig rig(GetParam());
  EXPECT_EQ(rig.device().Allocate(2 * rig.device().memory().total), nullptr);
  EXPECT_EQ(rig.device().error(), "");
  const std::vector<int32_t> values = {1, 2, 3};
  EXPECT_EQ(rig.Get(rig.Put(values), 3), values);
}

TEST_P(DeviceTest, NamesWhatItCannotRun) {
  Rig rig(GetParam());
  const Workload workload = {dtype(), {{4, 2, 63}}, 16, 4, 1024};
  EXPECT_NE(rig.device().Unsupported(workload).find("63"), std::string::npos);
}

TEST_P(DeviceTest, CopiesInOrderAndTakesUploadsAtOnce) {
  Rig rig(GetParam());
  constexpr int kCopies = 200;
  for (const int count : {1, 25'001}) {
    const size_t bytes = count * sizeof(int32_t);
    int32_t* memory = rig.Poisoned<int32_t>(count);
    const Buffer host = rig.device().AllocateHost(kCopies * bytes);
    auto* seen = static_cast<int32_t*>(host.get());
    std::vector<int32_t> source(count);
    for (int i = 0; i < kCopies; ++i) {
      source.front() = source.back() = i;
      rig.device().Upload(source.data(), memory, bytes);
      source.front() = source.back() = -1;
      rig.device().Download(memory, seen + i * count, bytes);
    }
    rig.Sync();
    for (int i = 0; i < kCopies; ++i) {
      ASSERT_EQ(seen[i * count], i);
      ASSERT_EQ(seen[(i + 1) * count - 1], i);
    }
  }
}

TEST_P(DeviceTest, UploadsMoreThanAStagingBufferHolds) {
  Rig rig(GetParam());
  const std::vector<int32_t> values = random_.Ints(10'000'001, 1 << 30);
  EXPECT_TRUE(rig.Get(rig.Put(values), values.size()) == values);
}

TEST_P(DeviceTest, EventsCompleteInOrder) {
  Rig rig(GetParam());
  const auto first = rig.device().Record();
  rig.Poisoned<int32_t>(1 << 20);
  const auto second = rig.device().Record();
  EXPECT_NE(second->Wait({}), Event::State::kFailed);
  EXPECT_EQ(second->Wait(kDeadline), Event::State::kDone);
  EXPECT_EQ(second->Wait({}), Event::State::kDone);
  EXPECT_EQ(first->Wait({}), Event::State::kDone);
}

TEST_P(DeviceTest, TimestampsFollowTheStream) {
  Rig rig(GetParam());
  const auto first = rig.device().Stamp();
  rig.Poisoned<int32_t>(1 << 20);
  const auto second = rig.device().Stamp();
  ASSERT_EQ(rig.device().Record()->Wait(kDeadline), Event::State::kDone);
  EXPECT_GT(second->SecondsSince(*first), 0);
  EXPECT_EQ(second->SecondsSince(*second), 0);
}

TEST_P(DeviceTest, CaptureRunsNothingAndEachLaunchRunsOnce) {
  Rig rig(GetParam());
  rig.Prepare();
  Sequences sequences(rig, {{.length = 5, .rows = 2, .later_rows = 4}});
  const Batch batch = sequences.MakeBatch({.loose_bounds = true});
  const int32_t* length = batch.table.lengths + sequences.seat(0);
  const auto graph =
      rig.device().Capture([&] { rig.device().BeginStep(batch); });
  ASSERT_NE(graph, nullptr) << rig.device().error();
  EXPECT_EQ(rig.Get(length, 1)[0], 5);
  for (int i = 0; i < 3; ++i) graph->Launch();
  EXPECT_EQ(rig.Get(length, 1)[0], 11);
}

TEST_P(DeviceTest, ChecksumsPagesFromAnyThread) {
  Rig rig(GetParam());
  rig.Prepare();
  constexpr int kPages = 7;
  for (const size_t page_bytes : {16, 48, 4112, 737'296}) {
    const size_t words = page_bytes / sizeof(uint64_t);
    std::vector<uint64_t> pool(kPages * words);
    for (uint64_t& word : pool) word = random_.Bits();
    uint64_t* on_device = rig.Put(pool);
    rig.Sync();

    const std::vector<int32_t> pages =
        random_.Ints(page_bytes < 100 ? 5000 : 9, kPages);
    std::vector<uint64_t> expected;
    for (const int32_t page : pages) {
      expected.push_back(reference::Checksum(&pool[page * words], words));
    }
    const auto check = [&] {
      std::vector<uint64_t> sums(pages.size(), 1);
      EXPECT_TRUE(rig.device().ChecksumPages(
          {on_device, page_bytes, page_bytes, pages}, sums));
      EXPECT_EQ(sums, expected) << page_bytes << " bytes in a page";
    };
    const std::jthread other(check);
    check();
    EXPECT_TRUE(
        rig.device().ChecksumPages({on_device, page_bytes, page_bytes}, {}));
  }
}

TEST_P(DeviceTest, CopiesSlicesOfScatteredPagesThroughHostMemory) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const auto& [count, words] :
       {std::pair<int32_t, size_t>{1500, 2}, {5, 9002}}) {
    // Each slice leaves out its page's first and last 16 bytes.
    const size_t stride = words + 4;
    std::vector<uint64_t> from(count * stride);
    for (uint64_t& word : from) word = random_.Bits();
    std::vector<uint64_t> expected(from.size(), 7);
    uint64_t* source = rig.Put(from);
    uint64_t* target = rig.Put(expected);
    rig.Sync();

    std::vector<int32_t> in_order(count);
    std::iota(in_order.begin(), in_order.end(), 0);
    const std::vector<int32_t> reversed(in_order.rbegin(), in_order.rend());
    const std::vector<int32_t> picked = random_.Ints(count, count);
    std::vector<uint64_t> expected_sums;
    for (int32_t i = 0; i < count; ++i) {
      const uint64_t* slice = &from[picked[i] * stride + 2];
      std::copy_n(slice, words, &expected[reversed[i] * stride + 2]);
      expected_sums.push_back(reference::Checksum(slice, words));
    }

    const size_t bytes = words * sizeof(uint64_t);
    const Buffer host = rig.device().AllocateHost(count * bytes);
    const PageSlices packed{host.get(), bytes, bytes, in_order};
    const PageSlices scattered{target + 2, stride * sizeof(uint64_t), bytes,
                               reversed};
    ASSERT_TRUE(rig.device().CopyPages(
        {source + 2, scattered.stride, bytes, picked}, packed));
    ASSERT_TRUE(rig.device().CopyPages(packed, scattered));
    EXPECT_EQ(rig.Get(target, expected.size()), expected);
    std::vector<uint64_t> sums(count);
    ASSERT_TRUE(rig.device().ChecksumPages(scattered, sums));
    EXPECT_EQ(sums, expected_sums);
  }
}

}  // namespace
}  // namespace baton::kernels::test
