#ifndef BATON_CLI_BENCH_RANDOM_H_
#define BATON_CLI_BENCH_RANDOM_H_

#include <cmath>
#include <cstdint>

namespace baton::bench {

// SplitMix64. Unlike <random>'s distributions, it gives a seed the same load
// with every standard library, and costs nothing to start.
class Random {
 public:
  // The streams of one seed are independent.
  Random(uint64_t seed, uint64_t stream) : state_(Mix(Mix(seed) + stream)) {}

  uint64_t Next() { return Mix(state_ += 0x9e3779b97f4a7c15); }

  // In [0, bound).
  int Below(int bound) {
    return static_cast<int>((Next() >> 32) * bound >> 32);
  }

  // With mean 1.
  double Exponential() {
    return -std::log1p(-static_cast<double>(Next() >> 11) * 0x1p-53);
  }

 private:
  static uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t state_;
};

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_RANDOM_H_
