// Descriptions of bfloat16 arrays for sm_90's copy engine. A kernel takes one
// as a __grid_constant__ argument; tensor_copy.cuh has the copies.
#ifndef BATON_KERNELS_CUDA_TENSOR_MAP_H_
#define BATON_KERNELS_CUDA_TENSOR_MAP_H_

#include <cuda.h>

#include <cstdint>
#include <initializer_list>
#include <optional>

namespace baton::kernels::cuda {

struct Dimension {
  int64_t size = 0;
  // A multiple of 16. Unused in the first dimension, which is contiguous.
  int64_t stride_bytes = 0;
  int32_t box = 1;  // How much one copy takes: at most 256.
};

// Has up to five `dimensions`, the innermost first, whose box is 64 elements.
// In shared memory a box is then laid out as PanelDescriptor wants. With a box
// of 32 instead, rows have 64 bytes and chunks are XORed by row / 2 % 4.
// Elements outside the array read as zeros and are not written. Empty if the
// driver refuses. Queues nothing.
std::optional<CUtensorMap> MapTensor(
    const void* data, std::initializer_list<Dimension> dimensions);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_TENSOR_MAP_H_
