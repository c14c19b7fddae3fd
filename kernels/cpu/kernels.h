// The ops of ops.h as blocking functions, which the stream's thread calls.
// They throw on an impossible argument or when memory runs out.
#ifndef BATON_KERNELS_CPU_KERNELS_H_
#define BATON_KERNELS_CPU_KERNELS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/ops.h"

namespace baton::kernels::cpu {

struct Context {
  explicit Context(int threads) : pool(threads) {}

  ThreadPool pool;
  Scratch scratch;
};

// The instruction set that the kernels use on this machine, such as "AVX2".
const char* SimdName();

void BeginStep(const Batch& batch);
void Embed(const Batch& batch, const CpuMatrix& embeddings, Rows out);
void GatherRows(Rows from, const int32_t* indices, Rows out);
void AddRmsNorm(Context& context, Rows delta, Rows residual,
                const float* weight, float eps, Rows out);
void MatMul(Context& context, Rows x, const CpuMatrix& weights,
            const float* bias, Rows out);
void GatedMatMul(Context& context, Rows x, const CpuMatrix& weights,
                 const float* bias, const Gating& gating, Rows out);
void RopeAndStore(Context& context, const Batch& batch, const RopeArgs& args,
                  const KvCache& cache);
void Attention(Context& context, const Batch& batch, Rows q,
               const KvCache& cache, float scale, Rows out, Rows log_sums);
void Sample(Context& context, const Batch& batch, const SampleArgs& args);

constexpr int64_t DivideUp(int64_t value, int64_t by) {
  return (value + by - 1) / by;
}

constexpr int64_t RoundUp(int64_t value, int64_t to) {
  return DivideUp(value, to) * to;
}

// `T` is float, or uint16_t for bfloat16.
template <typename T>
T* RowOf(const Rows& rows, int64_t row) {
  return static_cast<T*>(rows.data) + row * rows.stride;
}

inline std::byte* BytesOf(const Rows& rows, int64_t row) {
  return static_cast<std::byte*>(rows.data) +
         row * rows.stride * SizeOf(rows.dtype);
}

// Padding rows may hold anything, but stray denormals would slow later ops.
inline void ClearRow(const Rows& rows, int64_t row) {
  std::memset(BytesOf(rows, row), 0, rows.cols * SizeOf(rows.dtype));
}

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_KERNELS_H_
