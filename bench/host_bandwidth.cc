// Prints the bytes a second that so many threads can read from host memory.
// PyTorch's reductions read more slowly than a decode step, so are no ceiling.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "kernels/cpu/thread_pool.h"

namespace {

constexpr int64_t kBytes = int64_t{1} << 30;  // Far more than any cache holds.
constexpr int64_t kTaskBytes = int64_t{1} << 20;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kLookAheadBytes = 4096;
constexpr int kRepeats = 15;

// Reading one byte of a cache line fetches it all.
int64_t CountLines(const uint8_t* ones) {
  int64_t lines = 0;
  for (int64_t i = 0; i < kTaskBytes; i += kLineBytes) {
    __builtin_prefetch(ones + i + kLookAheadBytes);
    lines += ones[i];
  }
  return lines;
}

}  // namespace

int main(int argc, char** argv) {
  const int64_t threads = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (threads < 1 || threads > 1024) {
    std::fputs("usage: host_bandwidth_bench THREADS\n", stderr);
    return 2;
  }
  baton::kernels::cpu::ThreadPool pool(static_cast<int>(threads));
  const std::vector<uint8_t> ones(kBytes + kLookAheadBytes, 1);
  double best = 0;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    std::atomic<int64_t> lines = 0;
    const auto start = std::chrono::steady_clock::now();
    pool.For(kBytes / kTaskBytes, kTaskBytes, [&](int64_t task, int) {
      lines += CountLines(&ones[task * kTaskBytes]);
    });
    const std::chrono::duration<double> taken =
        std::chrono::steady_clock::now() - start;
    best =
        std::max(best, static_cast<double>(lines * kLineBytes) / taken.count());
  }
  std::printf("%.0f\n", best);
}
