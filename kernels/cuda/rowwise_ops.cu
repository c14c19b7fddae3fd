// The ops of rowwise_ops.h.
#include <algorithm>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/rowwise_ops.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kMaxThreads = 1024;

// Where a thread works, if each takes `width` columns of a row.
struct Place {
  __device__ Place(const Rows& rows, int width) {
    const int per_row = CeilDiv(rows.cols, width);
    row = GlobalThread() / per_row;
    col = GlobalThread() % per_row * width;
  }

  int64_t row;
  int col;
};

Grid ThreadsFor(const Rows& rows, int width) {
  return ThreadForEach(int64_t{rows.rows} * CeilDiv(rows.cols, width));
}

__global__ void ScaleKernel(Rows x, float factor) {
  EnterKernel();
  const auto [row, col] = Place(x, kChunk);
  if (row >= x.rows) return;
  Floats values = LoadChunk(RowOf(x, row) + col);
#pragma unroll
  for (float& value : values.at) value *= factor;
  StoreChunk(RowOf(x, row) + col, values);
}

__global__ void GeluGateKernel(Rows gate, Rows up) {
  EnterKernel();
  const auto [row, col] = Place(gate, kChunk);
  if (row >= gate.rows) return;
  Floats gates = LoadChunk(RowOf(gate, row) + col);
  const Floats ups = LoadChunk(RowOf(up, row) + col);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    gates.at[i] = Gate({.gelu = true}, gates.at[i], ups.at[i]);
  }
  StoreChunk(RowOf(gate, row) + col, gates);
}

constexpr int kCappedAtOnce = 4;

__global__ void SoftCapKernel(Rows logits, float cap) {
  EnterKernel();
  const auto [row, col] = Place(logits, kCappedAtOnce);
  if (row >= logits.rows) return;
  float* at = RowOf<float>(logits, row) + col;
  const auto capped = [cap](float x) { return cap * tanhf(x / cap); };
  if (col + kCappedAtOnce <= logits.cols) {
    float4& four = *reinterpret_cast<float4*>(at);
    const float4 x = four;
    four = {capped(x.x), capped(x.y), capped(x.z), capped(x.w)};
  } else {
    for (int i = 0; col + i < logits.cols; ++i) at[i] = capped(at[i]);
  }
}

// A block for each row. Its size, and so the order of the sum, depends on the
// width alone.
__global__ void __launch_bounds__(kMaxThreads)
    AddNormedKernel(Rows x, const float* weight, float eps, float factor,
                    Rows sum) {
  EnterKernel();
  const BFloat16* from = RowOf(x, blockIdx.x);
  BFloat16* to = RowOf(sum, blockIdx.x);
  const int first = threadIdx.x * kChunk;
  const int step = blockDim.x * kChunk;
  float squares = 0;
  for (int col = first; col < x.cols; col += step) {
    const Floats values = LoadChunk(from + col);
#pragma unroll
    for (const float value : values.at) squares = fmaf(value, value, squares);
  }
  const float scale = rsqrtf(ReduceBlock(squares, Sum{}) / x.cols + eps);
  for (int col = first; col < x.cols; col += step) {
    const Floats values = LoadChunk(from + col);
    const Floats weights = LoadChunk(weight + col);
    Floats sums = LoadChunk(to + col);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      sums.at[i] =
          fmaf(values.at[i] * scale, weights.at[i], sums.at[i]) * factor;
    }
    StoreChunk(to + col, sums);
  }
}

class Rowwise final : public RowwiseOps {
 public:
  explicit Rowwise(Backend& backend) : backend_(backend) {}

  void Scale(Rows x, float factor) override {
    backend_.Run("Scale", IsChunked(x), [&] {
      return Launch<ScaleKernel>(backend_.queue, ThreadsFor(x, kChunk), x,
                                 factor);
    });
  }

  void AddNormed(Rows x, const float* weight, float eps, float factor,
                 Rows sum) override {
    const int threads =
        std::min<int>(RoundUp(x.cols / kChunk, kWarpSize), kMaxThreads);
    backend_.Run(
        "AddNormed", IsChunked(x) && IsAligned(weight) && IsChunked(sum), [&] {
          return Launch<AddNormedKernel>(backend_.queue, {x.rows, threads}, x,
                                         weight, eps, factor, sum);
        });
  }

  void GeluGate(Rows gate, Rows up) override {
    backend_.Run("GeluGate", IsChunked(gate) && IsChunked(up), [&] {
      return Launch<GeluGateKernel>(backend_.queue, ThreadsFor(gate, kChunk),
                                    gate, up);
    });
  }

  void SoftCap(Rows logits, float cap) override {
    backend_.Run("SoftCap", IsAligned(logits), [&] {
      return Launch<SoftCapKernel>(
          backend_.queue, ThreadsFor(logits, kCappedAtOnce), logits, cap);
    });
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<RowwiseOps> MakeRowwiseOps(Backend& backend) {
  return std::make_unique<Rowwise>(backend);
}

}  // namespace baton::kernels::cuda
