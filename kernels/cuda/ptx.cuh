// Named wrappers for the PTX that sm_80 and later share. Shared memory is
// addressed by 32-bit offsets.
#ifndef BATON_KERNELS_CUDA_PTX_CUH_
#define BATON_KERNELS_CUDA_PTX_CUH_

#include <cstdint>

namespace baton::kernels::cuda {

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts copying 16 bytes, or writing zeros without reading if not `valid`.
__device__ inline void CopyAsync(uint32_t to, const void* from, bool valid) {
  asm volatile(
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to),
      "l"(from), "r"(valid ? 16 : 0)
      : "memory");
}

// For data that is read `once`, and so should push nothing else out of L2.
__device__ inline uint64_t CachePolicy(bool once) {
  uint64_t first;
  uint64_t normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return once ? first : normal;
}

__device__ inline void CopyAsync(uint32_t to, const void* from, bool valid,
                                 uint64_t policy) {
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, "
      "%3;" ::"r"(to),
      "l"(from), "r"(valid ? 16 : 0), "l"(policy)
      : "memory");
}

// The same for 4 bytes.
__device__ inline void CopyWordAsync(uint32_t to, const void* from,
                                     bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to),
               "l"(from), "r"(valid ? 4 : 0)
               : "memory");
}

// A hint, which cards before sm_90 do not take. `bytes` is a multiple of 16.
__device__ inline void PrefetchToL2([[maybe_unused]] const void* from,
                                    [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from),
               "r"(bytes)
               : "memory");
#endif
}

// Closes a group of this thread's copies, which may be empty.
__device__ inline void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's latest kPending groups.
template <int kPending>
__device__ inline void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// A block-wide barrier that warps may reach from different branches.
template <int kThreads>
__device__ inline void MeetAcrossRoles() {
  asm volatile("barrier.sync 1, %0;" ::"n"(kThreads) : "memory");
}

// Hardware barrier `id`, from 1 to 15, for kThreads of a block's threads. Some
// of them may only arrive.
template <int kThreads>
__device__ inline void MeetAt(int id) {
  asm volatile("barrier.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

template <int kThreads>
__device__ inline void ArriveAt(int id) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

__device__ inline uint4 LoadShared(uint32_t from) {
  uint4 chunk;
  asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(from));
  return chunk;
}

__device__ inline void StoreShared(uint32_t to, uint4 chunk) {
  asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(to), "r"(chunk.x),
               "r"(chunk.y), "r"(chunk.z), "r"(chunk.w));
}

// Loads four 8x8 matrices. Lane i gives row i % 8 of matrix i / 8.
__device__ inline void LoadMatrices(uint32_t (&to)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

__device__ inline void LoadMatricesTransposed(uint32_t (&to)[4], uint32_t row) {
  asm volatile(
      "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
      : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
      : "r"(row)
      : "memory");
}

// The reverse of LoadMatrices.
#if __CUDA_ARCH__ >= 900
__device__ inline void StoreMatrices(uint32_t row, const uint32_t (&from)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
          row),
      "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
      : "memory");
}
#endif

// sums[16x8] += a[16x16] * b[16x8]. Lane i holds columns 2 * (i % 4) and the
// next, of row i / 4 in sums[0..1] and of row i / 4 + 8 in sums[2..3].
__device__ inline void WarpMma(float* sums, const uint32_t (&a)[4],
                               const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Exactly 1 at 0, and 0 below -126.
__device__ inline float Exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Two bfloat16, each rounded to nearest even.
__device__ inline uint32_t PackPair(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_PTX_CUH_
