// Random weights in each quantised format, and what they stand for.
#ifndef BATON_KERNELS_TESTS_QUANTIZED_FORMATS_H_
#define BATON_KERNELS_TESTS_QUANTIZED_FORMATS_H_

#include <cstdint>

#include "kernels/host_matrix.h"
#include "kernels/tests/tensor.h"

namespace baton::kernels::test {

struct Format {
  const char* name;
  Encoding encoding;
  ScaleType scale_type;
  int32_t block_rows;  // 0 for all, here and below.
  int32_t block_cols;
};

inline constexpr Format kBlockFp8 = {"block FP8", Encoding::kFp8,
                                     ScaleType::kFloat32, 128, 128};
inline constexpr Format kInt4 = {"INT4", Encoding::kInt4, ScaleType::kBFloat16,
                                 1, 32};
inline constexpr Format kNvFp4 = {"NVFP4", Encoding::kNvFp4, ScaleType::kFp8, 1,
                                  16};
inline constexpr Format kMxFp4 = {"MXFP4", Encoding::kMxFp4,
                                  ScaleType::kExponent, 1, 32};
inline constexpr Format kFormats[] = {
    kBlockFp8,
    {"block FP8, exponents", Encoding::kFp8, ScaleType::kExponent, 128, 128},
    {"FP8 by channel", Encoding::kFp8, ScaleType::kBFloat16, 1, 0},
    {"FP8 by tensor", Encoding::kFp8, ScaleType::kFloat32, 0, 0},
    kInt4,
    {"INT4 in groups of 128", Encoding::kInt4, ScaleType::kBFloat16, 1, 128},
    kNvFp4,
    kMxFp4};

// Its products with inputs of unit size are of about that size. It owns its
// memory, which is not aligned. `values` is worked out from the formats'
// definitions, and not by the code under test.
HostMatrix RandomWeights(const Format& format, int rows, int cols,
                         Random& random, Tensor* values = nullptr);

// Of about unit size. Quantising these in FP8 blocks loses nothing.
Tensor Fp8Inputs(int rows, int cols, Random& random);

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_QUANTIZED_FORMATS_H_
