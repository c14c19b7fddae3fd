// Sampling, as sampling.h defines it. One thread does the whole of a row.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <span>

#include "kernels/cpu/kernels.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sample.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The time that a logit takes, in a matrix product's multiply-adds.
constexpr int64_t kLogitCost = 32;

// Values of z fall into buckets by their leading bits, largest values first.
constexpr int kBucketShift = 17;
constexpr int kBuckets = 1 << (31 - kBucketShift);

int BucketOf(float z) {
  return (std::bit_cast<uint32_t>(z) & 0x7fffffff) >> kBucketShift;
}

// An upper bound on GumbelNoise that needs no logarithm: the noise is below
// -log(u), and the leading zeros of its random bits bound u from below.
float NoiseCeiling(uint64_t key, int32_t token) {
  const uint64_t bits = NoiseBits(key, token);
  return (std::countl_zero(bits) + 1.01f) * std::numbers::ln2_v<float>;
}

// One thread's sampler. Its arrays are padded to whole vectors with minus
// infinity, which is never chosen and weighs nothing. They are indexed by
// column.
class RowSampler {
 public:
  static size_t ScratchFloats(int size) {
    return 3 * RoundUp(size, kLanes) + 2 * kBuckets;
  }

  RowSampler(int size, const Shortlist& shortlist, float* scratch)
      : size_(size),
        shortlist_(shortlist),
        padded_(RoundUp(size, kLanes)),
        masses_(reinterpret_cast<double*>(scratch)),
        scores_(scratch + 2 * kBuckets),
        weights_(scores_ + padded_),
        bucket_(reinterpret_cast<int32_t*>(weights_ + padded_)) {}

  // `history` is the sequence's tokens so far. `mask` may be null.
  SampleResult Run(const float* logits, std::span<const int32_t> history,
                   const SampleParams& params, const LogitBias* biases,
                   const uint32_t* mask) {
    SampleResult result = {.token = kNoToken};
    if (!Load(logits)) return result;
    const float largest_logit = Largest();
    const float log_total = std::log(Weigh(largest_logit));
    const auto logprob = [&](int32_t token) {
      return logits[token] - largest_logit - log_total;
    };
    const int top = std::min({params.top_logprobs, kMaxTopLogprobs, size_});
    FindTop(top, result.top_tokens);
    for (int i = 0; i < top; ++i) {
      result.top_logprobs[i] = logprob(result.top_tokens[i]);
    }

    Penalize(history, params);
    for (int32_t token = 0; mask != nullptr && token < size_; ++token) {
      if (!MaskAllows(mask, token)) scores_[token] = -kInfinity;
    }
    for (int i = 0; i < params.num_biases; ++i) {
      const LogitBias& bias = biases[params.first_bias + i];
      const int32_t column = ColumnOf(bias.token);
      if (column >= 0 && std::ssize(history) < bias.until)
        scores_[column] += bias.bias;
    }
    const float largest = Largest();
    if (!std::isfinite(largest)) return result;
    const int32_t token =
        params.temperature > 0
            ? Draw(largest, params, NoiseKey(params.seed, history.size()))
            : std::find(scores_, scores_ + size_, largest) - scores_;
    if (token < 0 || token >= size_) return result;
    result.token = shortlist_.TokenAt(token);
    result.logprob = logprob(token);
    return result;
  }

 private:
  int32_t ColumnOf(int32_t token) const {
    return shortlist_.ColumnOf(token, size_);
  }

  // False unless every logit is finite.
  bool Load(const float* logits) {
    auto finite = hn::FirstN(kF32, kLanes);
    for (int i = 0; i < size_; i += kLanes) {
      const Floats values = Read(logits, i, size_);
      finite = hn::And(finite, hn::IsFinite(values));
      Write(values, scores_ + i);
    }
    std::fill(scores_ + size_, scores_ + padded_, -kInfinity);
    return hn::AllTrue(kF32, finite);
  }

  float Largest() const {
    Floats most = Read(scores_);
    for (int i = kLanes; i < padded_; i += kLanes) {
      most = hn::Max(most, Read(scores_ + i));
    }
    return MaxOf(most);
  }

  // Sets the weights to exp(score - largest), and returns their sum.
  double Weigh(float largest) {
    // Short sums in float32 lose no small weights beside a large one.
    constexpr int kStretch = 32 * kLanes;
    double total = 0;
    for (int start = 0; start < padded_; start += kStretch) {
      Floats sum = hn::Zero(kF32);
      for (int i = start; i < std::min(padded_, start + kStretch);
           i += kLanes) {
        const Floats weights = ExpOfNonPositive(
            hn::Sub(Read(scores_ + i), hn::Set(kF32, largest)));
        Write(weights, weights_ + i);
        sum = hn::Add(sum, weights);
      }
      total += SumOf(sum);
    }
    return total;
  }

  void FindTop(int count, int32_t* top) const {
    if (count <= 0) return;
    int found = 0;
    float to_beat = -kInfinity;
    for (int32_t token = 0; token < size_; ++token) {
      if (HWY_LIKELY(scores_[token] <= to_beat)) continue;
      found = std::min(found + 1, count);
      int rank = found - 1;
      for (; rank > 0 && scores_[top[rank - 1]] < scores_[token]; --rank) {
        top[rank] = top[rank - 1];
      }
      top[rank] = token;
      if (found == count) to_beat = scores_[top[count - 1]];
    }
  }

  void Penalize(std::span<const int32_t> history, const SampleParams& params) {
    if (params.repetition_penalty == 1 && params.presence_penalty == 0 &&
        params.frequency_penalty == 0) {
      return;
    }
    // Only the entries of tokens in the history are used.
    int32_t* counts = bucket_;
    constexpr int32_t kPenalized = -1;
    for (const int32_t token : history) {
      if (ColumnOf(token) >= 0) counts[ColumnOf(token)] = 0;
    }
    for (size_t i = params.prompt_length; i < history.size(); ++i) {
      if (ColumnOf(history[i]) >= 0) ++counts[ColumnOf(history[i])];
    }
    for (const int32_t token : history) {
      const int32_t column = ColumnOf(token);
      if (column < 0 || counts[column] == kPenalized) continue;
      float& score = scores_[column];
      score = score > 0 ? score / params.repetition_penalty
                        : score * params.repetition_penalty;
      if (counts[column] > 0) {
        score -=
            params.presence_penalty + counts[column] * params.frequency_penalty;
      }
      counts[column] = kPenalized;
    }
  }

  // Going down through the scores at or above `floor`, the one at which their
  // weights first add up to goal(the sum of them all). A histogram finds the
  // bucket where that happens, so that only that bucket is sorted.
  template <typename WeightOf, typename Goal>
  float Cutoff(float floor, const WeightOf& weight_of, const Goal& goal) {
    std::fill_n(masses_, kBuckets, 0.0);
    for (int32_t token = 0; token < size_; ++token) {
      if (scores_[token] >= floor) {
        masses_[BucketOf(scores_[token])] += weight_of(token);
      }
    }
    double total = 0;
    for (int i = 0; i < kBuckets; ++i) total += masses_[i];
    const double needed = std::min<double>(goal(total), total);
    int last = 0;
    double sum = 0;
    while (sum + masses_[last] < needed) sum += masses_[last++];

    int count = 0;
    for (int32_t token = 0; token < size_; ++token) {
      if (BucketOf(scores_[token]) == last && scores_[token] >= floor) {
        bucket_[count++] = token;
      }
    }
    std::sort(bucket_, bucket_ + count,
              [&](int32_t a, int32_t b) { return scores_[a] > scores_[b]; });
    for (int i = 0; i < count && (i == 0 || sum < needed); ++i) {
      sum += weight_of(bucket_[i]);
      floor = scores_[bucket_[i]];
    }
    return floor;
  }

  int32_t Draw(float largest, const SampleParams& params, uint64_t key) {
    for (int i = 0; i < padded_; i += kLanes) {
      Write(hn::Div(hn::Sub(Read(scores_ + i), hn::Set(kF32, largest)),
                    hn::Set(kF32, params.temperature)),
            scores_ + i);
    }
    float floor = -kInfinity;
    if (params.top_k > 0 && params.top_k < size_) {
      floor = Cutoff(
          floor, [](int32_t) { return 1.0; },
          [&](double) { return params.top_k; });
    }
    if (params.top_p < 1) {
      Weigh(0);
      floor = Cutoff(
          floor, [&](int32_t token) { return weights_[token]; },
          [&](double total) { return params.top_p * total; });
    }

    int32_t winner = kNoToken;
    float best = -kInfinity;
    for (int32_t column = 0; column < size_; ++column) {
      const int32_t token = shortlist_.TokenAt(column);
      const float z = scores_[column];
      if (z < floor || z + NoiseCeiling(key, token) <= best ||
          std::exp(z) < params.min_p) {
        continue;
      }
      const float noisy = z + GumbelNoise(key, token);
      if (noisy > best) {
        best = noisy;
        winner = column;
      }
    }
    return winner;
  }

  const int size_;
  const Shortlist shortlist_;
  const int padded_;
  double* const masses_;   // [kBuckets]
  float* const scores_;    // Logits, then penalised logits, then z.
  float* const weights_;   // From Weigh.
  int32_t* const bucket_;  // The tokens of one bucket.
};

}  // namespace

void Sample(Context& context, const Batch& batch, const SampleArgs& args) {
  const int size = args.logits.cols;
  const size_t floats = RowSampler::ScratchFloats(size);
  float* scratch = context.scratch.Floats(floats * context.pool.threads());
  const auto history = [&](int32_t row) {
    return std::span(
        batch.table.tokens + batch.row_seats[row] * batch.table.tokens_stride,
        batch.row_positions[row] + 1);
  };
  context.pool.For(
      args.logits.rows, size * kLogitCost, [&](int64_t i, int thread) {
        const int32_t row = args.batch_rows[i];
        if (row < 0) return;
        args.results[i] =
            RowSampler(size, args.shortlist, scratch + thread * floats)
                .Run(RowOf<float>(args.logits, i), history(row), args.params[i],
                     args.biases,
                     args.masks.For(batch.row_seats[row],
                                    batch.row_positions[row] + 1, size));
      });
  if (!args.stores) return;
  // Not earlier: one row's token may fall within another row's history.
  for (int32_t i = 0; i < args.logits.rows; ++i) {
    if (args.batch_rows[i] < 0) continue;
    const std::span<int32_t> tokens = history(args.batch_rows[i]);
    tokens.data()[tokens.size()] = std::max(args.results[i].token, 0);
  }
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {

HWY_EXPORT(Sample);

void Sample(Context& context, const Batch& batch, const SampleArgs& args) {
  HWY_DYNAMIC_DISPATCH(Sample)(context, batch, args);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
