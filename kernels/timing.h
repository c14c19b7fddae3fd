// How the kernels' benchmarks take a time.
#ifndef BATON_KERNELS_TIMING_H_
#define BATON_KERNELS_TIMING_H_

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

namespace baton::kernels {

// Seconds for one call of `queue`: the median of three rounds after a warm-up,
// each of about 20 ms or one call. `finish` waits for the device.
inline double MedianSeconds(const std::function<void()>& queue,
                            const std::function<void()>& finish) {
  const auto round = [&](int repeats) {
    finish();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) queue();
    finish();
    const std::chrono::duration<double> time =
        std::chrono::steady_clock::now() - start;
    return time.count() / repeats;
  };
  const int repeats = 1 + static_cast<int>(0.02 / round(1));
  std::array times = {round(repeats), round(repeats), round(repeats)};
  std::ranges::sort(times);
  return times[1];
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_TIMING_H_
