// Routing. One warp does the whole of a row, and lane i has experts i, i + 32
// and so on.
#include <cmath>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace baton::kernels::cuda {
namespace {

// No rank is NaN, so that can mark one that is out of the running.
constexpr float kOut = NAN;

__device__ float NanFirst(float rank) { return isnan(rank) ? INFINITY : rank; }

// Returns the index of the best rank, and puts it out.
__device__ int TakeBest(float* ranks, int count) {
  float best = kOut;
  int index = count;
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += kWarpSize) {
    const float rank = ranks[i];
    if (rank > best || isnan(best)) {
      best = rank;
      index = i;
    }
  }
  // Max passes over NaN.
  const bool wins = best == ReduceLanes(best, Max{});
  index = __reduce_min_sync(kWholeWarp, wins ? index : count);
  if (index % kWarpSize == threadIdx.x) ranks[index] = kOut;
  return index;
}

__device__ void Score(const float* logits, int experts, const Routing& routing,
                      float* scores, float* ranks) {
  float most = -INFINITY;
#pragma unroll 8
  for (int i = threadIdx.x; i < experts; i += kWarpSize) {
    scores[i] = logits[i];
    ranks[i] = routing.bias == nullptr ? 0 : routing.bias[i];
    most = fmaxf(most, scores[i]);
  }
  const bool softmax = routing.score == Routing::Score::kSoftmax;
  float sum = 0;
  if (softmax) {
    most = ReduceLanes(most, Max{});
    for (int i = threadIdx.x; i < experts; i += kWarpSize) {
      scores[i] = expf(scores[i] - most);
      sum += scores[i];
    }
    sum = ReduceLanes(sum, Sum{});
  }
#pragma unroll 4
  for (int i = threadIdx.x; i < experts; i += kWarpSize) {
    scores[i] = softmax ? scores[i] / sum : 1 / (1 + expf(-scores[i]));
    ranks[i] = NanFirst(scores[i] + ranks[i]);
  }
  __syncwarp();
}

__device__ void DropGroups(int experts, const Routing& routing, float* ranks) {
  __shared__ float group_ranks[kMaxExperts / 2];
  const int size = experts / routing.groups;
  for (int group = threadIdx.x; group < routing.groups; group += kWarpSize) {
    float best = -INFINITY;
    float second = -INFINITY;
#pragma unroll 8
    for (int i = 0; i < size; ++i) {
      const float rank = ranks[group * size + i];
      second = fmaxf(second, fminf(best, rank));
      best = fmaxf(best, rank);
    }
    group_ranks[group] = NanFirst(best + second);
  }
  for (int i = 0; i < routing.top_groups; ++i) {
    TakeBest(group_ranks, routing.groups);
  }
  __syncwarp();
  for (int i = threadIdx.x; i < experts; i += kWarpSize) {
    const bool taken = isnan(group_ranks[i / size]);
    if (!taken) ranks[i] = kOut;
  }
}

__global__ void __launch_bounds__(kWarpSize)
    RouteKernel(Rows logits, const int32_t* row_seats, int top_k,
                Routing routing, Routes routes) {
  __shared__ float scores[kMaxExperts];
  __shared__ float ranks[kMaxExperts];
  EnterKernel();
  const int lane = threadIdx.x;
  const int64_t row = blockIdx.x;
  const bool padding = row_seats != nullptr && row_seats[row] < 0;
  Score(RowOf<float>(logits, row), logits.cols, routing, scores, ranks);
  if (routing.top_groups < routing.groups) {
    DropGroups(logits.cols, routing, ranks);
  }

  // Lane i keeps the ith best.
  int expert = logits.cols;
  for (int i = 0; i < top_k; ++i) {
    const int best = TakeBest(ranks, logits.cols);
    if (i == lane) expert = best;
  }
  int place = 0;
  for (int i = 0; i < top_k; ++i) {
    place += __shfl_sync(kWholeWarp, expert, i) < expert;
  }
  float weight = lane < top_k ? scores[expert] : 0;
  if (routing.normalize) weight /= ReduceLanes(weight, Sum{}) + 1e-20f;
  if (lane >= top_k) return;
  weight *= routing.scale;
  if (routing.expert_scales != nullptr) weight *= routing.expert_scales[expert];
  routes.experts[row * top_k + place] = padding ? -1 : expert;
  routes.weights[row * top_k + place] = padding ? 0 : weight;
}

}  // namespace

cudaError_t LaunchRoute(const Queue& queue, Rows logits,
                        const int32_t* row_seats, int32_t top_k,
                        const Routing& routing, Routes routes) {
  return Launch<RouteKernel>(queue, {logits.rows, kWarpSize}, logits, row_seats,
                             top_k, routing, routes);
}

}  // namespace baton::kernels::cuda
