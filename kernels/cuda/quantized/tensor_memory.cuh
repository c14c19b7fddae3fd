// Named wrappers for sm_100a's tensor cores, which multiply from shared memory
// into a tensor memory of 128 lanes by 512 columns of words. An address there
// has its lane in the upper half. A whole warp makes each call.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_TENSOR_MEMORY_CUH_
#define BATON_KERNELS_CUDA_QUANTIZED_TENSOR_MEMORY_CUH_

#include <cstdint>

#ifdef __CUDA_ARCH_FEAT_SM100_ALL
#define BATON_HAS_TENSOR_MEMORY

// Has one lane, always the same, issue an instruction for its warp.
#define BATON_ELECTED "{ .reg .pred one, add; elect.sync _|one, 0xffffffff;\n"

namespace baton::kernels::cuda {

// Waits for room, and writes the first column's address to shared memory.
// `columns` is a power of two from 32 on. A block calls this once.
__device__ inline void AllocateColumns(uint32_t result, uint32_t columns) {
  asm volatile(
      "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;\n"
      "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" ::"r"(
          result),
      "r"(columns)
      : "memory");
}

__device__ inline void FreeColumns(uint32_t first, uint32_t columns) {
  asm volatile(
      "tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(first),
      "r"(columns)
      : "memory");
}

// These go on either side of a barrier that orders uses of tensor memory.
__device__ inline void FenceBeforeBarrier() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}

__device__ inline void FenceAfterBarrier() {
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// Copies 32 chunks into four columns of every 32 lanes, for the products that
// this warp issues later.
__device__ inline void CopyScaleTable(uint32_t to, uint64_t from) {
  asm volatile(
      BATON_ELECTED
      "@one tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1; }" ::"r"(to),
      "l"(from)
      : "memory");
}

// sums = a * b^T over 32 bytes of each line, plus the old sums if `add`.
__device__ inline void Fp8TensorMma(uint32_t sums, uint64_t a, uint64_t b,
                                    uint32_t instruction, bool add) {
  asm volatile(BATON_ELECTED
               "setp.ne.b32 add, %4, 0;\n"
               "@one tcgen05.mma.cta_group::1.kind::f8f6f4 "
               "[%0], %1, %2, %3, add; }" ::"r"(sums),
               "l"(a), "l"(b), "r"(instruction), "r"(int{add})
               : "memory");
}

// The same with a scale for each 16 values, from tables in tensor memory.
__device__ inline void Fp4TensorMma(uint32_t sums, uint64_t a, uint64_t b,
                                    uint32_t instruction, bool add,
                                    uint32_t a_scales, uint32_t b_scales) {
  asm volatile(
      BATON_ELECTED
      "setp.ne.b32 add, %4, 0;\n"
      "@one tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale"
      ".scale_vec::4X [%0], %1, %2, %3, [%5], [%6], add; }" ::"r"(sums),
      "l"(a), "l"(b), "r"(instruction), "r"(int{add}), "r"(a_scales),
      "r"(b_scales)
      : "memory");
}

// Counts as one arrival, once all that this warp has issued is done.
__device__ inline void ArriveAfterTensorMma(uint32_t barrier) {
  asm volatile(BATON_ELECTED
               "@one tcgen05.commit.cta_group::1.mbarrier::arrive::one"
               ".shared::cluster.b64 [%0]; }" ::"r"(barrier)
               : "memory");
}

// 16 lanes by 32 columns, as four WarpMma results. Warp w can reach only the 32
// lanes from w % 4 * 32 on.
__device__ inline void LoadTensorSums(float (&to)[16], uint32_t from) {
  asm volatile(
      "tcgen05.ld.sync.aligned.16x256b.x4.b32 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, [%16];\n"
      "tcgen05.wait::ld.sync.aligned;"
      : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3]), "=f"(to[4]),
        "=f"(to[5]), "=f"(to[6]), "=f"(to[7]), "=f"(to[8]), "=f"(to[9]),
        "=f"(to[10]), "=f"(to[11]), "=f"(to[12]), "=f"(to[13]), "=f"(to[14]),
        "=f"(to[15])
      : "r"(from)
      : "memory");
}

}  // namespace baton::kernels::cuda

#undef BATON_ELECTED
#endif  // __CUDA_ARCH_FEAT_SM100_ALL

#endif  // BATON_KERNELS_CUDA_QUANTIZED_TENSOR_MEMORY_CUH_
