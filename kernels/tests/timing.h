// What the benchmarks share.
#ifndef BATON_KERNELS_TESTS_TIMING_H_
#define BATON_KERNELS_TESTS_TIMING_H_

#include <functional>

#include "kernels/tests/rig.h"

namespace baton::kernels::test {

// Seconds for one of call(0) to call(calls - 1), which run as one graph: the
// median of five rounds, each of about 20 ms or one launch.
double SecondsPerCall(Rig& rig, int calls,
                      const std::function<void(int)>& call);

// Bytes per second of a kernel that streams 8 GiB.
double ReadBandwidth(Rig& rig);

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_TIMING_H_
