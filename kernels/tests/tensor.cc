#include "kernels/tests/tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <sstream>

#include "kernels/portable.h"

namespace baton::kernels::test {
namespace {

template <typename Agree>
std::string Describe(const Tensor& actual, const Tensor& expected,
                     const Agree& agree) {
  std::ostringstream text;
  if (actual.rows != expected.rows || actual.cols != expected.cols) {
    text << "shape [" << actual.rows << ", " << actual.cols << "], expected ["
         << expected.rows << ", " << expected.cols << "]";
    return text.str();
  }
  size_t count = 0;
  size_t first = 0;
  size_t last = 0;
  for (size_t i = 0; i < actual.values.size(); ++i) {
    if (agree(i)) continue;
    if (count++ == 0) first = i;
    last = i;
  }
  if (count == 0) return "";
  const double got = actual.values[first];
  const double wanted = expected.values[first];
  text.precision(9);
  text << count << " of " << actual.rows << " x " << actual.cols
       << " differ; first at [" << first / actual.cols << ", "
       << first % actual.cols << "]: got " << got << ", expected " << wanted
       << ", relative error " << std::abs((got - wanted) / wanted)
       << "; last at [" << last / actual.cols << ", " << last % actual.cols
       << "]";
  return text.str();
}

}  // namespace

Tensor::Tensor(int rows, int cols, float value)
    : rows(rows), cols(cols), values(static_cast<size_t>(rows) * cols, value) {}

Tensor Tensor::RowRange(int first, int count) const {
  Tensor part(count, cols);
  std::copy_n((*this)[first], part.values.size(), part[0]);
  return part;
}

Tensor Tensor::ColumnRange(int first, int count) const {
  Tensor part(rows, count);
  for (int row = 0; row < rows; ++row) {
    std::copy_n((*this)[row] + first, count, part[row]);
  }
  return part;
}

void Tensor::Append(const Tensor& more_rows) {
  rows += more_rows.rows;
  cols = more_rows.cols;
  values.insert(values.end(), more_rows.values.begin(), more_rows.values.end());
}

Tensor Tensor::RoundedTo(DType dtype) const {
  Tensor rounded = *this;
  if (dtype == DType::kFloat32) return rounded;
  for (float& value : rounded.values) {
    value = BFloat16ToFloat(FloatToBFloat16(value));
  }
  return rounded;
}

Tensor Tensor::Quantized(float step) const {
  Tensor rounded = *this;
  for (float& value : rounded.values) value = std::round(value / step) * step;
  return rounded;
}

uint64_t Random::Bits() { return Mix64(state_ += kGoldenGamma); }

std::vector<int32_t> Random::Ints(int count, int32_t limit) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values) value = Below(limit);
  return values;
}

std::vector<int32_t> Random::Permutation(int count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  for (int i = 1; i < count; ++i) std::swap(values[i], values[Below(i + 1)]);
  return values;
}

Tensor Random::Normal(int rows, int cols, DType dtype, float deviation) {
  Tensor tensor(rows, cols);
  for (float& value : tensor.values) {
    // The sum of four uniform numbers has variance 1/3.
    const uint64_t bits = Bits();
    const int sum = (bits & 0xffff) + (bits >> 16 & 0xffff) +
                    (bits >> 32 & 0xffff) + (bits >> 48);
    value = (sum / 65535.0 - 2) * std::numbers::sqrt3 * deviation;
  }
  return tensor.RoundedTo(dtype);
}

double RoundingError(DType dtype) {
  return dtype == DType::kFloat32 ? 0x1p-24 : 0x1p-8;
}

std::string Difference(const Tensor& actual, const Tensor& expected,
                       const Tolerance& tolerance) {
  return Describe(actual, expected, [&](size_t i) {
    const double wanted = expected.values[i];
    const double scale =
        tolerance.scales == nullptr ? 1 : tolerance.scales->values[i];
    return std::abs(actual.values[i] - wanted) <=
           tolerance.relative * std::abs(wanted) + tolerance.absolute * scale;
  });
}

std::string BitDifference(const Tensor& actual, const Tensor& expected) {
  return Describe(actual, expected, [&](size_t i) {
    return std::bit_cast<uint32_t>(actual.values[i]) ==
           std::bit_cast<uint32_t>(expected.values[i]);
  });
}

}  // namespace baton::kernels::test
