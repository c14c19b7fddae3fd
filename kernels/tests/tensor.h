// Matrices on the host: making them up and comparing them.
#ifndef BATON_KERNELS_TESTS_TENSOR_H_
#define BATON_KERNELS_TESTS_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/dtype.h"

namespace baton::kernels::test {

struct Tensor {
  Tensor() = default;
  Tensor(int rows, int cols, float value = 0);

  float* operator[](size_t row) { return values.data() + row * cols; }
  const float* operator[](size_t row) const {
    return values.data() + row * cols;
  }

  Tensor RowRange(int first, int count) const;
  Tensor ColumnRange(int first, int count) const;
  void Append(const Tensor& more_rows);
  Tensor RoundedTo(DType dtype) const;
  // Rounded to multiples of `step`.
  Tensor Quantized(float step) const;

  int rows = 0;
  int cols = 0;
  std::vector<float> values;
};

// The same numbers on every platform.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Bits();
  int32_t Below(int32_t limit) { return Bits() % limit; }
  std::vector<int32_t> Ints(int count, int32_t limit);
  std::vector<int32_t> Permutation(int count);
  // Roughly normal values that `dtype` holds exactly.
  Tensor Normal(int rows, int cols, DType dtype, float deviation = 1);

 private:
  uint64_t state_;
};

// An element may be off by relative * |expected| + absolute, the latter times
// its entry in `scales` if that is set.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  const Tensor* scales = nullptr;
};

// The most by which rounding once to `dtype` changes a value, relatively.
double RoundingError(DType dtype);

// Both are empty if the tensors agree, and otherwise describe the first
// element that does not. NaN is never within a tolerance.
std::string Difference(const Tensor& actual, const Tensor& expected,
                       const Tolerance& tolerance);
std::string BitDifference(const Tensor& actual, const Tensor& expected);

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_TENSOR_H_
