#include "kernels/kv_codec.h"

#include <array>

namespace baton::kernels {
namespace {

constexpr float kFp4Values[] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                                -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};

const std::array<float, 256>& Fp8Values() {
  static const auto values = [] {
    std::array<float, 256> table = {};
    for (int code = 0; code < 256; ++code) table[code] = Fp8ToFloat(code);
    return table;
  }();
  return values;
}

}  // namespace

void EncodeVector(const KvCache& cache, const float* values,
                  const StoredVector& to) {
  const int32_t dim = cache.head_dim;
  if (cache.quantization == Quantization::kNone) {
    Convert(values, DType::kFloat32, to.elements, cache.dtype, dim);
    return;
  }
  const bool fp4 = cache.quantization == Quantization::kNvFp4;
  *to.scale = VectorScale(cache.quantization, LargestBits(values, dim));
  for (int32_t i = 0; i < dim; i += kFp4Group) {
    const uint8_t group_scale = EncodeGroup(
        cache.quantization, values + i, std::min(kFp4Group, dim - i), *to.scale,
        to.elements + (fp4 ? i / 2 : i));
    if (fp4) to.group_scales[i / kFp4Group] = group_scale;
  }
}

void DecodeVector(const KvCache& cache, const StoredVector& from,
                  float* values) {
  const int32_t dim = cache.head_dim;
  if (cache.quantization == Quantization::kNone) {
    Convert(from.elements, cache.dtype, values, DType::kFloat32, dim);
    return;
  }
  const std::array<float, 256>& fp8 = Fp8Values();
  const float scale = *from.scale;
  if (cache.quantization == Quantization::kFp8) {
    for (int32_t i = 0; i < dim; ++i) values[i] = fp8[from.elements[i]] * scale;
    return;
  }
  for (int32_t i = 0; i < dim; i += 2) {
    const float step = fp8[from.group_scales[i / kFp4Group]] * scale;
    values[i] = kFp4Values[from.elements[i / 2] % 16] * step;
    values[i + 1] = kFp4Values[from.elements[i / 2] / 16] * step;
  }
}

}  // namespace baton::kernels
