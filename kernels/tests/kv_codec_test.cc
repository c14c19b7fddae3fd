// The bytes of a quantised cache, against the formats' definitions.
#include "kernels/kv_codec.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/tests/attention_cases.h"

namespace baton::kernels::test {
namespace {

// A floating-point format without infinities.
struct MiniFloat {
  int mantissa_bits;
  int bias;
  int codes;  // Of finite values from zero up.

  double Value(int code) const {
    const int exponent = code >> mantissa_bits;
    const int fraction = code % (1 << mantissa_bits);
    return std::ldexp(fraction + (exponent == 0 ? 0 : 1 << mantissa_bits),
                      std::max(exponent, 1) - bias - mantissa_bits);
  }

  // The even code wins a tie.
  double Nearest(double x) const {
    int best = 0;
    for (int code = 1; code < codes; ++code) {
      const double gain = std::abs(Value(best) - std::abs(x)) -
                          std::abs(Value(code) - std::abs(x));
      if (gain > 0 || (gain == 0 && code % 2 == 0)) best = code;
    }
    return std::copysign(Value(best), x);
  }
};
constexpr MiniFloat kE4M3 = {3, 7, 127};
constexpr MiniFloat kE2M1 = {1, 1, 8};

double Largest(const Tensor& x) {
  return std::max(std::ranges::max(x.values), -std::ranges::min(x.values));
}

Tensor ByDefinition(const Tensor& x, Quantization format) {
  const bool fp8 = format == Quantization::kFp8;
  double scale = 0x1p-100;
  while (Largest(x) > scale * (fp8 ? 448 : 448 * 6)) scale *= 2;
  Tensor stored = x;
  for (int i = 0; i < x.cols; ++i) {
    const int first = i / 16 * 16;
    const Tensor group = x.ColumnRange(first, std::min(16, x.cols - first));
    const double step =
        fp8 ? scale : scale * kE4M3.Nearest(Largest(group) / scale / 6);
    stored[0][i] =
        step == 0 ? 0 : step * (fp8 ? kE4M3 : kE2M1).Nearest(x[0][i] / step);
  }
  return stored;
}

TEST(KvCodecTest, RoundsToNearestAndIsExactInBFloat16) {
  Random random(1);
  for (const Quantization format : {Quantization::kFp8, Quantization::kNvFp4}) {
    for (const float size : {0.0f, 1e-33f, 1e-3f, 1.0f, 9000.0f}) {
      for (const int dim : {2, 24, 128}) {
        Tensor x = random.Normal(1, dim, DType::kBFloat16, size);
        // Later groups reach the subnormal codes, and zero.
        for (int i = 0; i < dim; ++i)
          x[0][i] = std::ldexp(x[0][i], i / -16 * 3);
        const Tensor stored = AsStored(x, dim, format);
        EXPECT_EQ(Difference(stored, ByDefinition(x, format), {}), "");
        EXPECT_EQ(BitDifference(stored.RoundedTo(DType::kBFloat16), stored),
                  "");
      }
    }
  }
}

TEST(KvCodecTest, PacksTheLowHalfOfAByteFirst) {
  const float values[] = {1, -12, 3, 0};
  uint8_t codes[2] = {};
  uint8_t group_scale = 0;
  float scale = 0;
  EncodeVector({.head_dim = 4, .quantization = Quantization::kNvFp4}, values,
               {codes, &group_scale, &scale});
  EXPECT_EQ(scale, 0x1p-7f);
  EXPECT_EQ(kE4M3.Value(group_scale), 256);
  EXPECT_EQ(codes[0], 0xf1);
  EXPECT_EQ(codes[1], 0x03);
}

TEST(KvCodecTest, WhatDoesNotFitBecomesNan) {
  using Limits = std::numeric_limits<float>;
  for (const Quantization format : {Quantization::kFp8, Quantization::kNvFp4}) {
    const float most = format == Quantization::kFp8 ? 57344 : 344064;
    Tensor x(1, 32, 1);
    x[0][20] = -most;
    EXPECT_EQ(AsStored(x, 32, format)[0][20], -most);
    for (const float bad :
         {most + 1, Limits::infinity(), Limits::quiet_NaN()}) {
      x[0][20] = bad;
      for (const float value : AsStored(x, 32, format).values) {
        EXPECT_TRUE(std::isnan(value));
      }
    }
  }
}

TEST(KvCodecTest, CountsBytesPerToken) {
  constexpr DType kType = DType::kBFloat16;
  EXPECT_EQ(KvBytesPerToken(4, 128, kType, Quantization::kNone), 2048);
  EXPECT_EQ(KvBytesPerToken(4, 128, kType, Quantization::kFp8), 1056);
  EXPECT_EQ(KvBytesPerToken(4, 128, kType, Quantization::kNvFp4), 608);
}

}  // namespace
}  // namespace baton::kernels::test
