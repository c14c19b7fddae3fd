// Sampling, as sampling.h defines it. One block does the whole of a row.
// Until a row's result is written, a token is a column of its logits.
#include <algorithm>

#include "kernels/cuda/candidates.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/sampling.h"

namespace baton::kernels::cuda {
namespace {

// A score and its token as one integer: a higher score is greater, and at equal
// scores a lower token. Zero is below them all.
using Rank = unsigned long long;

__device__ Rank RankOf(float score, int token) {
  const uint32_t bits = __float_as_uint(__fadd_rn(score, 0));  // Never -0.
  const uint32_t ordered = bits >> 31 ? ~bits : bits | 0x80000000;
  return Rank{ordered} << 32 | ~static_cast<uint32_t>(token);
}

__device__ int TokenOf(Rank rank) { return ~static_cast<uint32_t>(rank); }

// The token with the largest logit, or kNoToken if that is not finite or if
// any logit is NaN or below `floor`.
__device__ int FindLargest(const float* logits, int size, float floor) {
  float largest = -INFINITY;
  int best = kNoToken;
  bool valid = true;
  ForEachLogit(logits, size, [&](int token, float logit) {
    valid &= logit >= floor;
    if (logit > largest) {
      largest = logit;
      best = token;
    }
  });
  best = TokenOf(ReduceBlock(RankOf(largest, best), Max{}));
  return __syncthreads_and(valid && largest < INFINITY) ? best : kNoToken;
}

// Log-softmax of a row as it was given.
class Logprobs {
 public:
  __device__ Logprobs(const float* logits, int size, int best)
      : logits_(logits), largest_(logits[best]) {
    float sum = 0;
    ForEachLogit(logits, size,
                 [&](int, float logit) { sum += __expf(logit - largest_); });
    log_sum_ = logf(ReduceBlock(sum, Sum{}));
  }

  __device__ float Of(int token) const {
    return logits_[token] - largest_ - log_sum_;
  }

 private:
  const float* logits_;
  float largest_;
  float log_sum_;
};

__device__ void ListTop(Candidates candidates, const Logprobs& logprobs,
                        int count, SampleResult& result) {
  candidates.KeepCount(count);
  Rank previous = ~Rank{0};
  for (int i = 0; i < count; ++i) {
    Rank best = 0;
    candidates.ForEach([&](int token, float logit, float) {
      const Rank rank = RankOf(logit, token);
      if (rank < previous) best = max(best, rank);
    });
    previous = ReduceBlock(best, Max{});
    if (threadIdx.x == 0) {
      result.top_tokens[i] = TokenOf(previous);
      result.top_logprobs[i] =
          previous == 0 ? -INFINITY : logprobs.Of(TokenOf(previous));
    }
  }
}

__device__ bool HasPenalties(const SampleParams& params) {
  return params.repetition_penalty != 1 || params.presence_penalty != 0 ||
         params.frequency_penalty != 0;
}

// Writes the penalised, masked and biased logits to `adjusted`, which on the
// way holds each token's count in the output, and whether it is in the prompt.
__device__ void Adjust(const float* logits, int size, const int32_t* history,
                       int length, const SampleParams& params,
                       const SampleArgs& args, const uint32_t* mask,
                       float* adjusted) {
  constexpr uint32_t kInPrompt = 0x80000000;

  const auto penalize = [&](float logit, uint32_t mark) {
    logit = logit > 0 ? logit / params.repetition_penalty
                      : __fmul_rn(logit, params.repetition_penalty);
    const uint32_t count = mark & ~kInPrompt;
    if (count == 0) return logit;
    return logit - __fadd_rn(params.presence_penalty,
                             __fmul_rn(count, params.frequency_penalty));
  };

  auto* marks = reinterpret_cast<uint32_t*>(adjusted);
  for (int i = threadIdx.x; i < size; i += kSampleThreads) marks[i] = 0;
  __syncthreads();
  if (HasPenalties(params)) {
    for (int i = threadIdx.x; i < length; i += kSampleThreads) {
      const int column = args.shortlist.ColumnOf(history[i], size);
      if (column < 0) continue;
      uint32_t* mark = &marks[column];
      i < params.prompt_length ? atomicOr(mark, kInPrompt) : atomicAdd(mark, 1);
    }
  }
  __syncthreads();
  // Loads come first, because the compiler must assume that stores alias them.
  constexpr int kFetch = 8;
  for (int first = threadIdx.x; first < size;
       first += kFetch * kSampleThreads) {
    float values[kFetch];
    uint32_t own_marks[kFetch];
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      const int token = first + i * kSampleThreads;
      values[i] = token < size ? logits[token] : 0;
      if (mask != nullptr && token < size && !MaskAllows(mask, token)) {
        values[i] = -INFINITY;  // Which penalties leave as it is.
      }
      own_marks[i] = token < size ? marks[token] : 0;
    }
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      const int token = first + i * kSampleThreads;
      if (own_marks[i] != 0) values[i] = penalize(values[i], own_marks[i]);
      if (token < size) marks[token] = __float_as_uint(values[i]);
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < params.num_biases; i += kSampleThreads) {
    const LogitBias bias = args.biases[params.first_bias + i];
    const int column = args.shortlist.ColumnOf(bias.token, size);
    if (column >= 0 && length < bias.until) adjusted[column] += bias.bias;
  }
  __syncthreads();
}

__device__ int Draw(Candidates candidates, int size, const SampleParams& params,
                    const Shortlist& shortlist, int position) {
  if (params.top_k > 0 && params.top_k < size) {
    candidates.KeepCount(params.top_k);
  }
  if (params.top_p < 1) candidates.KeepMass(params.top_p);
  const uint64_t key = NoiseKey(params.seed, position);
  Rank best = 0;
  candidates.ForEach([&](int token, float, float gap) {
    if (params.min_p > 0 && expf(-gap) < params.min_p) return;
    best = max(best,
               RankOf(GumbelNoise(key, shortlist.TokenAt(token)) - gap, token));
  });
  return TokenOf(ReduceBlock(best, Max{}));
}

// Returns the token for `position`, and fills in the logprobs if there is one.
__device__ int SampleRow(const SampleArgs& args, int row,
                         const int32_t* history, int position,
                         const uint32_t* mask, float* adjusted,
                         Candidates::Shared& shared) {
  const SampleParams params = args.params[row];
  SampleResult& result = args.results[row];
  const float* logits = RowOf<float>(args.logits, row);
  const int size = args.logits.cols;

  int token = FindLargest(logits, size, -FLT_MAX);
  if (token == kNoToken) return token;
  const Logprobs logprobs(logits, size, token);
  if (params.top_logprobs > 0) {
    ListTop({logits, size, logits[token], 1, shared}, logprobs,
            min(params.top_logprobs, kMaxTopLogprobs), result);
  }
  if (HasPenalties(params) || params.num_biases > 0 || mask != nullptr) {
    Adjust(logits, size, history, position, params, args, mask, adjusted);
    logits = adjusted;
    token = FindLargest(logits, size, -INFINITY);
  }
  if (token != kNoToken && params.temperature > 0) {
    token = Draw({logits, size, logits[token], params.temperature, shared},
                 size, params, args.shortlist, position);
  }
  if (token == kNoToken) return token;
  if (threadIdx.x == 0) result.logprob = logprobs.Of(token);
  return args.shortlist.TokenAt(token);
}

__global__ void __launch_bounds__(kSampleThreads)
    SampleKernel(Batch batch, SampleArgs args, Rows adjusted) {
  extern __shared__ Candidates::Shared shared[];
  EnterKernel();
  for (int row = blockIdx.x; row < args.logits.rows; row += gridDim.x) {
    const int batch_row = args.batch_rows[row];
    if (batch_row < 0) continue;
    const int seat = batch.row_seats[batch_row];
    int32_t* tokens = batch.table.tokens + seat * batch.table.tokens_stride;
    const int position = batch.row_positions[batch_row] + 1;
    if (threadIdx.x == 0) args.results[row] = {};
    const int token =
        SampleRow(args, row, tokens, position,
                  args.masks.For(seat, position, args.logits.cols),
                  RowOf<float>(adjusted, blockIdx.x), *shared);
    if (threadIdx.x == 0) {
      args.results[row].token = token;
      if (args.stores) tokens[position] = max(token, 0);
    }
  }
}

}  // namespace

cudaError_t LaunchSample(const Queue& queue, const Batch& batch,
                         const SampleArgs& args, Scratch scratch) {
  const Rows adjusted = {.data = scratch.data,
                         .stride = RoundUp(args.logits.cols, kChunk)};
  const int64_t blocks = std::min<int64_t>(
      args.logits.rows, scratch.bytes / (adjusted.stride * sizeof(float)));
  if (blocks == 0 && args.logits.rows > 0) return cudaErrorInvalidValue;
  return Launch<SampleKernel>(
      queue, {blocks, kSampleThreads, sizeof(Candidates::Shared)}, batch, args,
      adjusted);
}

}  // namespace baton::kernels::cuda
