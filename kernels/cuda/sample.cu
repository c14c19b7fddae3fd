// Sampling, as sampling.h defines it. A team of blocks reads a row once, into
// shared memory if it fits, and makes all its passes over that copy.
// Until a row's result is written, a token is a column of its logits.
#include <algorithm>
#include <numbers>

#include "kernels/cuda/candidates.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/sample_team.cuh"
#include "kernels/sampling.h"

namespace baton::kernels::cuda {
namespace {

struct Shared {
  SampleTeam::Shared team;
  Candidates::Shared candidates;
};

// Exactly 1 at 0.
__device__ float Exp(float x) { return Exp2(x * std::numbers::log2e_v<float>); }

// A token, with a score and its logit. Choice{} is of no token, and below all.
struct Choice {
  __device__ static Choice Of(float score, int token, float logit) {
    const uint32_t bits = __float_as_uint(__fadd_rn(score, 0));  // Never -0.
    return {bits >> 31 ? ~bits : bits | 0x80000000,
            ~static_cast<uint32_t>(token), logit};
  }
  // Stands for a broken row: of no token, and above all.
  __device__ static Choice Broken() { return {UINT32_MAX, 0, 0}; }

  __device__ int token() const { return ~inverted_token; }
  // Greater for a higher score, and at equal scores for a lower token.
  __device__ uint64_t rank() const {
    return uint64_t{ordered_score} << 32 | inverted_token;
  }

  uint32_t ordered_score;
  uint32_t inverted_token;
  float logit;
};
static_assert(kNoToken == ~0);

struct Better {
  __device__ Choice operator()(Choice a, Choice b) const {
    return a.rank() > b.rank() ? a : b;
  }
};

// The largest logit of this thread's share. Broken if that is plus infinity, or
// if any is NaN or below `floor`.
__device__ Choice OwnLargest(const RowPart& part, float floor) {
  float largest = -INFINITY;
  int best = kNoToken;
  bool valid = true;
  part.ForEach([&](int token, float logit) {
    valid &= logit >= floor;
    if (logit > largest) {
      largest = logit;
      best = token;
    }
  });
  return valid && largest < INFINITY ? Choice::Of(largest, best, largest)
                                     : Choice::Broken();
}

// Log-softmax of a row as it was given.
class Logprobs {
 public:
  __device__ Logprobs(SampleTeam& team, const RowPart& part, float largest)
      : largest_(largest) {
    float sum = 0;
    part.ForEach([&](int, float logit) { sum += Exp(logit - largest); });
    log_sum_ = logf(team.Reduce(sum, Sum{}));
  }

  __device__ float Of(float logit) const { return logit - largest_ - log_sum_; }

 private:
  float largest_;
  float log_sum_;
};

// `own` is OwnLargest. A thread whose token is taken offers its next.
__device__ void ListTop(SampleTeam& team, const RowPart& part, Choice own,
                        const Logprobs& logprobs, int count,
                        SampleResult& result) {
  for (int i = 0; i < count; ++i) {
    const Choice top = team.Reduce(own, Better{});
    if (team.IsLeader()) {
      result.top_tokens[i] = top.token();
      result.top_logprobs[i] = logprobs.Of(top.logit);
    }
    if (own.rank() != top.rank()) continue;
    float largest = -INFINITY;
    int next = kNoToken;
    part.ForEach([&](int token, float logit) {
      const bool after =
          (logit < top.logit) | ((logit == top.logit) & (token > top.token()));
      if (after & (logit > largest)) {
        largest = logit;
        next = token;
      }
    });
    own = Choice::Of(largest, next, largest);
  }
}

__device__ bool HasPenalties(const SampleParams& params) {
  return params.repetition_penalty != 1 || params.presence_penalty != 0 ||
         params.frequency_penalty != 0;
}

// Refills `part` with the penalised, masked and biased `logits`. On the way it
// holds each token's count in the output, and whether it is in the prompt.
__device__ void Adjust(const float* logits, const int32_t* history, int length,
                       const SampleParams& params, const SampleArgs& args,
                       const uint32_t* mask, const RowPart& part) {
  constexpr uint32_t kInPrompt = 0x80000000;

  const auto index_of = [&](int token) {
    return part.IndexOf(args.shortlist.ColumnOf(token, args.logits.cols));
  };
  const auto penalize = [&](float logit, uint32_t mark) {
    logit = logit > 0 ? logit / params.repetition_penalty
                      : __fmul_rn(logit, params.repetition_penalty);
    const uint32_t count = mark & ~kInPrompt;
    if (count == 0) return logit;
    return logit - __fadd_rn(params.presence_penalty,
                             __fmul_rn(count, params.frequency_penalty));
  };

  auto* marks = reinterpret_cast<uint32_t*>(part.logits);
  __syncthreads();
  for (int i = threadIdx.x; i < part.count; i += kSampleThreads) marks[i] = 0;
  __syncthreads();
  if (HasPenalties(params)) {
    for (int i = threadIdx.x; i < length; i += kSampleThreads) {
      const int index = index_of(history[i]);
      if (index < 0) continue;
      uint32_t* mark = &marks[index];
      i < params.prompt_length ? atomicOr(mark, kInPrompt) : atomicAdd(mark, 1);
    }
  }
  __syncthreads();
  // Loads come first, because the compiler must assume that stores alias them.
  constexpr int kFetch = 8;
  for (int first = threadIdx.x; first < part.count;
       first += kFetch * kSampleThreads) {
    float values[kFetch];
    uint32_t own_marks[kFetch];
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      const int index = min(first + i * kSampleThreads, part.count - 1);
      values[i] = logits[part.first + index];
      if (mask != nullptr && !MaskAllows(mask, part.first + index)) {
        values[i] = -INFINITY;  // Which penalties leave as it is.
      }
      own_marks[i] = index == first + i * kSampleThreads ? marks[index] : 0;
    }
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      const int index = first + i * kSampleThreads;
      if (own_marks[i] != 0) values[i] = penalize(values[i], own_marks[i]);
      if (index < part.count) marks[index] = __float_as_uint(values[i]);
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < params.num_biases; i += kSampleThreads) {
    const LogitBias bias = args.biases[params.first_bias + i];
    const int index = index_of(bias.token);
    if (index >= 0 && length < bias.until) part.logits[index] += bias.bias;
  }
  __syncthreads();
}

// This thread's candidate with the largest z + GumbelNoise, or `likeliest` if
// none beats it. The noise is below -log(u), which spares nearly every token
// the logarithms.
__device__ Choice OwnWinner(const Candidates& candidates, Choice likeliest,
                            uint64_t key, float min_p,
                            const Shortlist& shortlist) {
  constexpr float kRoundingMargin = 1e-3f;
  float to_beat = GumbelNoise(key, shortlist.TokenAt(likeliest.token()));
  Choice best = Choice::Of(to_beat, likeliest.token(), likeliest.logit);
  const auto may_win = [&](int token, float gap) -> bool {
    const auto fraction = static_cast<uint32_t>(NoiseBits(key, token) >> 41);
    const float at_most_u = __uint_as_float(fraction | 0x3f800000) - 1;
    // A shortlist's columns are not the noise's tokens, and they are few.
    return (at_most_u <= Exp(kRoundingMargin - to_beat - gap)) |
           (shortlist.tokens != nullptr);
  };
  candidates.ForFew(may_win, [&](int token, float logit, float gap) {
    if (min_p > 0 && expf(-gap) < min_p) return;
    const float score = GumbelNoise(key, shortlist.TokenAt(token)) - gap;
    to_beat = fmaxf(to_beat, score);
    best = Better{}(best, Choice::Of(score, token, logit));
  });
  return best;
}

// The top-p cut-off is never found. A winner is within it if the likelier
// tokens have less than top_p of the mass, and then it has also won among those
// within. If not, all those within are likelier, and they race again.
__device__ Choice Draw(SampleTeam& team, Candidates& candidates,
                       Choice likeliest, const SampleParams& params,
                       const Shortlist& shortlist, int position) {
  const uint64_t key = NoiseKey(params.seed, position);
  float total = 0;
  while (true) {
    const Choice winner = team.Reduce(
        OwnWinner(candidates, likeliest, key, params.min_p, shortlist),
        Better{});
    const float winner_gap = candidates.GapOf(winner.logit);
    if (!(params.top_p < 1 && winner_gap > 0)) return winner;
    float2 masses = {};  // Of the likelier, and of all.
    candidates.ForEach([&](int, float, float gap) {
      const float mass = Exp(-gap);
      if (gap < winner_gap) masses.x += mass;
      masses.y += mass;
    });
    masses = team.Reduce(masses, [](float2 a, float2 b) {
      return float2{a.x + b.x, a.y + b.y};
    });
    if (total == 0) total = masses.y;
    if (masses.x < params.top_p * total) return winner;
    candidates.KeepLikelierThan(winner_gap);
  }
}

// Returns the token for `position`, and fills in the logprobs if there is one.
__device__ int SampleRow(SampleTeam& team, const RowPart& part,
                         const SampleArgs& args, int row,
                         const SampleParams& params, const int32_t* history,
                         int position, const uint32_t* mask,
                         Candidates::Shared& shared) {
  SampleResult& result = args.results[row];
  const float* logits = RowOf<float>(args.logits, row);

  Choice own = OwnLargest(part, -FLT_MAX);
  Choice best = team.Reduce(own, Better{});
  if (best.token() == kNoToken) return kNoToken;
  const Logprobs logprobs(team, part, best.logit);
  ListTop(team, part, own, logprobs, min(params.top_logprobs, kMaxTopLogprobs),
          result);
  const bool adjusted =
      HasPenalties(params) || params.num_biases > 0 || mask != nullptr;
  if (adjusted) {
    Adjust(logits, history, position, params, args, mask, part);
    own = OwnLargest(part, -INFINITY);
    best = team.Reduce(own, Better{});
    if (best.token() == kNoToken) return kNoToken;
  }
  if (params.temperature > 0) {
    Candidates candidates(part, best.logit, own.logit, params.temperature);
    if (params.top_k > 0 && params.top_k < args.logits.cols) {
      candidates.KeepCount(params.top_k, shared);
    }
    best = Draw(team, candidates, best, params, args.shortlist, position);
  }
  if (team.IsLeader()) {
    result.logprob = logprobs.Of(adjusted ? logits[best.token()] : best.logit);
  }
  return args.shortlist.TokenAt(best.token());
}

// A block's part has up to `part_size` logits. It follows Shared if kResident,
// and is otherwise in `scratch`.
template <bool kResident>
__global__ void __launch_bounds__(kSampleThreads, 2)
    SampleKernel(const __grid_constant__ Batch batch,
                 const __grid_constant__ SampleArgs args, int part_size,
                 float* scratch) {
  extern __shared__ Shared shared[];
  ReleaseNextKernel();
  SampleTeam team(shared->team);
  const int first = team.member() * part_size;
  const RowPart part = {kResident ? reinterpret_cast<float*>(shared + 1)
                                  : scratch + int64_t{blockIdx.x} * part_size,
                        first,
                        max(min(args.logits.cols - first, part_size), 0)};
  AwaitEarlierKernels();
  for (int row = blockIdx.x / team.kMembers; row < args.logits.rows;
       row += gridDim.x / team.kMembers) {
    const int batch_row = args.batch_rows[row];
    if (batch_row < 0) continue;
    const SampleParams params = args.params[row];
    const int seat = batch.row_seats[batch_row];
    const int position = batch.row_positions[batch_row] + 1;
    if (team.IsLeader()) args.results[row] = {};
    part.Fill<kResident>(RowOf<float>(args.logits, row));
    int32_t* tokens = batch.table.tokens + seat * batch.table.tokens_stride;
    const int token = SampleRow(
        team, part, args, row, params, tokens, position,
        args.masks.For(seat, position, args.logits.cols), shared->candidates);
    if (team.IsLeader()) {
      args.results[row].token = token;
      if (args.stores) tokens[position] = max(token, 0);
    }
    if (kResident) break;  // There is a team for each row.
  }
}

}  // namespace

cudaError_t LaunchSample(const Queue& queue, const Batch& batch,
                         const SampleArgs& args, Scratch scratch) {
  // Code that overlaps its launches is for sm_90 or later.
  const int members = queue.overlap ? kSampleCluster : 1;
  const int part_size = RoundUp(CeilDiv(args.logits.cols, members), 4);
  const int part_bytes = part_size * sizeof(float);
  Grid grid = {int64_t{args.logits.rows} * members, kSampleThreads,
               sizeof(Shared), members};
  if (grid.shared_bytes + part_bytes <= queue.max_shared_bytes) {
    grid.shared_bytes += part_bytes;
    return Launch<SampleKernel<true>>(queue, grid, batch, args, part_size,
                                      nullptr);
  }
  const int64_t fit = scratch.bytes / part_bytes / members * members;
  if (fit == 0) return cudaErrorInvalidValue;
  grid.blocks = std::min(grid.blocks, fit);
  return Launch<SampleKernel<false>>(queue, grid, batch, args, part_size,
                                     static_cast<float*>(scratch.data));
}

}  // namespace baton::kernels::cuda
