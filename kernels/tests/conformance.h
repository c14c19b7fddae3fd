// The fixture of the conformance suite, which every back end must pass.
// --gtest_filter='*cuda*' runs the cases of one back end.
#ifndef BATON_KERNELS_TESTS_CONFORMANCE_H_
#define BATON_KERNELS_TESTS_CONFORMANCE_H_

#include <gtest/gtest.h>

#include <ostream>
#include <string>

#include "kernels/tests/reference.h"
#include "kernels/tests/rig.h"
#include "kernels/tests/sequences.h"
#include "kernels/tests/tensor.h"

namespace baton::kernels::test {

inline void PrintTo(const Backend& backend, std::ostream* out) {
  *out << NameOf(backend);
}

class ConformanceTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (GetParam().kind == DeviceKind::kCuda && CountCudaDevices() == 0) {
      GTEST_SKIP() << "no GPU";
    }
  }

  DType dtype() const { return GetParam().dtype; }

  // Values that the back end's type holds exactly.
  Tensor Normal(int rows, int cols, float deviation = 1) {
    return random_.Normal(rows, cols, dtype(), deviation);
  }
  Tensor Floats(int cols, float deviation = 1) {
    return random_.Normal(1, cols, DType::kFloat32, deviation);
  }

  // For a result of about unit size that is computed in float32.
  Tolerance RoundedOnce() const {
    return {RoundingError(dtype()) + 4e-6, 4e-6};
  }

  Random random_{1};
};

// Batch sizes on either side of the tile sizes that a back end might choose.
inline constexpr int kRowCounts[] = {1, 2, 3, 7, 16, 17, 33, 64, 65, 130, 300};

// MiniMax-M3's, but with a limit that values of unit size often reach.
inline constexpr Gating kClampedGating = {1.702f, 1.25f, 1};

inline testing::AssertionResult Agree(const std::string& difference) {
  return difference.empty() ? testing::AssertionSuccess()
                            : testing::AssertionFailure() << difference;
}

inline testing::AssertionResult Near(const Tensor& actual,
                                     const Tensor& expected,
                                     const Tolerance& tolerance) {
  return Agree(Difference(actual, expected, tolerance));
}

inline testing::AssertionResult SameBits(const Tensor& actual,
                                         const Tensor& expected) {
  return Agree(BitDifference(actual, expected));
}

// Null for an empty tensor.
inline const float* PutVector(Rig& rig, const Tensor& vector) {
  return vector.rows == 0 ? nullptr : rig.Put(vector.values);
}

#define BATON_ON_EVERY_BACKEND(Suite)                              \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(Backends()), \
                           testing::PrintToStringParamName())

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_CONFORMANCE_H_
