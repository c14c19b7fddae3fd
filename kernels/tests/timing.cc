#include "kernels/tests/timing.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace baton::kernels::test {
namespace {

constexpr double kRoundSeconds = 0.02;

double MedianSeconds(Rig& rig, const std::function<void()>& work) {
  const auto round = [&](int repeats) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) work();
    rig.Sync();
    const std::chrono::duration<double> taken =
        std::chrono::steady_clock::now() - start;
    return taken.count() / repeats;
  };
  round(1);  // Warms up.
  const int repeats = 1 + static_cast<int>(kRoundSeconds / round(1));
  std::array<double, 5> times;
  for (double& time : times) time = round(repeats);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

double SecondsPerCall(Rig& rig, int calls,
                      const std::function<void(int)>& call) {
  const auto graph = rig.device().Capture([&] {
    for (int i = 0; i < calls; ++i) call(i);
  });
  rig.Sync();  // Throws if there is no graph.
  return MedianSeconds(rig, [&] { graph->Launch(); }) / calls;
}

double ReadBandwidth(Rig& rig) {
  constexpr size_t kPageBytes = size_t{64} << 20;
  std::vector<int32_t> pages(128);
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<uint64_t> sums(pages.size());
  const size_t bytes = pages.size() * kPageBytes;
  const Buffer memory = rig.device().Allocate(bytes);
  if (memory == nullptr) throw std::runtime_error("out of device memory");
  const double seconds = MedianSeconds(rig, [&] {
    rig.device().ChecksumPages({memory.get(), kPageBytes, kPageBytes, pages},
                               sums);
  });
  return static_cast<double>(bytes) / seconds;
}

}  // namespace baton::kernels::test
