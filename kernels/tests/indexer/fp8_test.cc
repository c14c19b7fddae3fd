#include "kernels/fp8.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

namespace baton::kernels::test {
namespace {

constexpr int kLargest = 0x7e;
constexpr int kSign = 0x80;

// From the format's definition: four exponent bits, biased by 7.
float Magnitude(int code) {
  const int exponent = code >> 3;
  const float fraction = static_cast<float>(code & 7) / 8;
  return exponent == 0 ? std::ldexp(fraction, -6)
                       : std::ldexp(1 + fraction, exponent - 7);
}

TEST(Fp8Test, EveryCodeHasItsValueAndComesBack) {
  for (int code = 0; code <= kLargest; ++code) {
    EXPECT_EQ(std::bit_cast<uint32_t>(Fp8ToFloat(code)),
              std::bit_cast<uint32_t>(Magnitude(code)));
    EXPECT_EQ(std::bit_cast<uint32_t>(Fp8ToFloat(kSign | code)),
              std::bit_cast<uint32_t>(-Magnitude(code)));
    EXPECT_EQ(FloatToFp8(Magnitude(code)), code);
    EXPECT_EQ(FloatToFp8(-Magnitude(code)), kSign | code);
  }
  EXPECT_EQ(Fp8ToFloat(kLargest), kFp8Max);
}

// Every midpoint between codes has zeros for its low 16 bits, so this visits
// each of them, the floats on either side, and infinity.
TEST(Fp8Test, RoundsToNearestEvenAndSaturates) {
  int below = 0;
  for (uint32_t high = 0; high <= 0x7f80; ++high) {
    for (const uint32_t low : {0, 1, 0x8000, 0xffff}) {
      const auto value = std::bit_cast<float>(high << 16 | low);
      if (std::isnan(value)) continue;
      while (below < kLargest && Magnitude(below + 1) <= value) ++below;
      int nearest = below;
      if (below < kLargest) {
        const float middle = (Magnitude(below) + Magnitude(below + 1)) / 2;
        if (value > middle || (value == middle && below % 2 == 1)) ++nearest;
      }
      ASSERT_EQ(FloatToFp8(value), nearest) << value;
      ASSERT_EQ(FloatToFp8(-value), kSign | nearest) << value;
    }
  }
}

TEST(Fp8Test, NanStaysNan) {
  EXPECT_TRUE(std::isnan(Fp8ToFloat(0x7f)));
  EXPECT_TRUE(std::isnan(Fp8ToFloat(0xff)));
  for (const uint32_t bits : {0x7f800001U, 0x7fc00000U, 0xffffffffU}) {
    EXPECT_EQ(FloatToFp8(std::bit_cast<float>(bits)), 0x7f);
  }
}

}  // namespace
}  // namespace baton::kernels::test
