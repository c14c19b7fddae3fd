#include "kernels/cuda/tensor_map.h"

#include <cuda_runtime_api.h>

#include <array>

namespace baton::kernels::cuda {
namespace {

constexpr size_t kMaxRank = 5;

// Programs do not link the driver, so that they start without one.
decltype(&cuTensorMapEncodeTiled) FindEncoder() {
  void* found = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000,
                                   cudaEnableDefault);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
}

}  // namespace

std::optional<CUtensorMap> MapTensor(
    const void* data, std::initializer_list<Dimension> dimensions) {
  static const auto encode = FindEncoder();
  if (encode == nullptr || dimensions.size() > kMaxRank) return std::nullopt;
  std::array<cuuint64_t, kMaxRank> sizes = {};
  std::array<cuuint64_t, kMaxRank> strides = {};
  std::array<cuuint32_t, kMaxRank> box = {};
  constexpr std::array<cuuint32_t, kMaxRank> kEveryElement = {1, 1, 1, 1, 1};
  cuuint32_t rank = 0;
  for (const Dimension& dimension : dimensions) {
    sizes[rank] = dimension.size;
    strides[rank] = dimension.stride_bytes;
    box[rank++] = dimension.box;
  }
  const CUtensorMapSwizzle swizzle =
      box[0] == 32 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
  CUtensorMap map;
  if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, rank,
             const_cast<void*>(data), sizes.data(), &strides[1], box.data(),
             kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  return map;
}

}  // namespace baton::kernels::cuda
