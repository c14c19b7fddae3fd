#include "kernels/tests/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numbers>
#include <numeric>

namespace baton::kernels::test::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double Dot(const float* a, const float* b, int size) {
  double sum = 0;
  for (int i = 0; i < size; ++i) sum += double{a[i]} * b[i];
  return sum;
}

std::vector<double> Normalize(std::vector<double> scores) {
  const double largest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score /= total;
  return scores;
}

std::vector<double> Penalized(const SampleCase& row) {
  const SampleParams& params = row.params;
  std::vector<double> logits(row.logits.values.begin(),
                             row.logits.values.end());
  std::map<int32_t, int> generated;
  for (int i = 0; i < std::ssize(row.history); ++i) {
    generated[row.history[i]] += i >= params.prompt_length ? 1 : 0;
  }
  for (const auto& [token, count] : generated) {
    double& logit = logits[token];
    logit = logit > 0 ? logit / params.repetition_penalty
                      : logit * params.repetition_penalty;
    if (count > 0) {
      logit -= params.presence_penalty + count * params.frequency_penalty;
    }
  }
  for (const LogitBias& bias : row.biases) logits[bias.token] += bias.bias;
  return logits;
}

// The least z that top_k and top_p keep.
double Floor(std::vector<double> z, const SampleParams& params) {
  if (params.top_k == 0 && params.top_p == 1) return -kInfinity;
  std::ranges::sort(z, std::greater());
  if (params.top_k > 0 && params.top_k < std::ssize(z)) {
    const double kth = z[params.top_k - 1];
    std::erase_if(z, [&](double value) { return value < kth; });
  }
  const std::vector<double> probabilities = Normalize(z);
  double sum = 0;
  for (size_t i = 0; i < z.size() && params.top_p < 1; ++i) {
    sum += probabilities[i];
    if (sum >= params.top_p) return z[i];
  }
  return z.back();
}

int32_t Choose(const SampleCase& row) {
  const SampleParams& params = row.params;
  std::vector<double> z = Penalized(row);
  const auto first_largest = std::ranges::max_element(z);
  const double largest = *first_largest;
  if (largest == -kInfinity) return kNoToken;
  if (params.temperature == 0) return first_largest - z.begin();
  for (double& value : z) value = (value - largest) / params.temperature;
  const double floor = Floor(z, params);
  const uint64_t key = NoiseKey(params.seed, row.history.size());
  for (int32_t token = 0; token < std::ssize(z); ++token) {
    const bool kept = z[token] >= floor && std::exp(z[token]) >= params.min_p;
    z[token] = kept ? z[token] + GumbelNoise(key, token) : -kInfinity;
  }
  return std::ranges::max_element(z) - z.begin();
}

}  // namespace

Tensor Add(const Tensor& a, const Tensor& b) {
  Tensor sum = a;
  for (size_t i = 0; i < sum.values.size(); ++i) sum.values[i] += b.values[i];
  return sum;
}

Tensor RmsNorm(const Tensor& x, const Tensor& weight, float eps) {
  Tensor out = x;
  const int size = weight.cols;
  for (size_t start = 0; size > 0 && start < x.values.size(); start += size) {
    const float* in = &x.values[start];
    const double rms = std::sqrt(Dot(in, in, size) / size + eps);
    for (int i = 0; i < size; ++i) {
      out.values[start + i] = in[i] / rms * weight.values[i];
    }
  }
  return out;
}

Tensor MatMul(const Tensor& x, const Tensor& weights, const Tensor& bias) {
  Tensor out(x.rows, weights.rows);
  for (int row = 0; row < out.rows; ++row) {
    for (int col = 0; col < out.cols; ++col) {
      out[row][col] = Dot(x[row], weights[col], x.cols) +
                      (bias.rows == 0 ? 0 : bias.values[col]);
    }
  }
  return out;
}

Tensor Gate(const Tensor& gate_and_up, const Gating& gating) {
  Tensor out(gate_and_up.rows, gate_and_up.cols / 2);
  for (int row = 0; row < out.rows; ++row) {
    for (int col = 0; col < out.cols; ++col) {
      if (gating.gelu) {
        const double x = gate_and_up[row][col];
        const double inner =
            std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
        out[row][col] =
            x / 2 * (1 + std::tanh(inner)) * gate_and_up[row][out.cols + col];
        continue;
      }
      const double gate = std::min(gate_and_up[row][col], gating.limit);
      const double up = std::clamp(gate_and_up[row][out.cols + col],
                                   -gating.limit, gating.limit);
      out[row][col] =
          gate / (1 + std::exp(-gating.alpha * gate)) * (up + gating.up_offset);
    }
  }
  return out;
}

Tensor Rotations(int positions, int head_dim) {
  Tensor table(positions, head_dim);
  const int half = head_dim / 2;
  for (int i = 0; i < half; ++i) {
    const double frequency = std::pow(10000.0, -1.0 * i / half);
    for (int position = 0; position < positions; ++position) {
      table[position][i] = std::cos(position * frequency);
      table[position][half + i] = std::sin(position * frequency);
    }
  }
  return table;
}

Tensor Rotate(const Tensor& x, const Tensor& rotations, int position) {
  Tensor out = x;
  const int half = rotations.cols / 2;
  for (int row = 0; row < x.rows; ++row) {
    for (int head = 0; head < x.cols; head += rotations.cols) {
      for (int i = 0; i < half; ++i) {
        const double cos = rotations[position + row][i];
        const double sin = rotations[position + row][half + i];
        const double a = x[row][head + i];
        const double b = x[row][head + half + i];
        out[row][head + i] = a * cos - b * sin;
        out[row][head + half + i] = b * cos + a * sin;
      }
    }
  }
  return out;
}

double LogSum(const std::vector<double>& scores) {
  if (scores.empty()) return -kInfinity;
  const double largest = std::ranges::max(scores);
  double total = 0;
  for (const double score : scores) total += std::exp(score - largest);
  return largest + std::log(total);
}

Attended Attention(const Heads& heads, const Tensor& q, const Tensor& kv,
                   float scale, const Sees& sees, bool causal) {
  Attended result = {Tensor(q.rows, q.cols), Tensor(q.rows, q.cols),
                     Tensor(q.rows, heads.q)};
  for (int row = 0; row < q.rows; ++row) {
    const int length = kv.rows - q.rows + row + 1;
    for (int head = 0; head < heads.q; ++head) {
      const int q_col = head * heads.dim;
      const int kv_head = head / (heads.q / heads.kv);
      const int key_col = kv_head * heads.dim;
      std::vector<const float*> keys;
      std::vector<double> weights;
      for (int key = 0; key < (causal ? length : kv.rows); ++key) {
        if (sees != nullptr && !sees(length - 1, kv_head, key)) continue;
        keys.push_back(kv[key] + key_col);
        weights.push_back(scale * Dot(q[row] + q_col, keys.back(), heads.dim));
      }
      result.log_sums[row][head] = static_cast<float>(LogSum(weights));
      if (keys.empty()) continue;
      weights = Normalize(weights);
      std::vector<double> sums(heads.dim);
      std::vector<double> magnitudes(heads.dim);
      for (size_t key = 0; key < keys.size(); ++key) {
        const float* value = keys[key] + kv.cols / 2;
        for (int i = 0; i < heads.dim; ++i) {
          sums[i] += weights[key] * value[i];
          magnitudes[i] += weights[key] * std::abs(value[i]);
        }
      }
      std::ranges::copy(sums, result.out[row] + q_col);
      std::ranges::copy(magnitudes, result.magnitudes[row] + q_col);
    }
  }
  return result;
}

SampleResult Sample(const SampleCase& row) {
  SampleResult result = {.token = kNoToken};
  const std::vector<float>& logits = row.logits.values;
  if (!std::ranges::all_of(logits, [](float x) { return std::isfinite(x); })) {
    return result;
  }
  result.token = Choose(row);
  if (result.token == kNoToken) return result;

  const double largest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  result.logprob = logits[result.token] - largest - std::log(total);
  if (row.params.top_logprobs == 0) return result;
  const std::vector<int32_t> ranking = Ranking(row.logits);
  for (int i = 0; i < row.params.top_logprobs; ++i) {
    result.top_tokens[i] = ranking[i];
    result.top_logprobs[i] = logits[ranking[i]] - largest - std::log(total);
  }
  return result;
}

std::vector<int32_t> Ranking(const Tensor& logits) {
  std::vector<int32_t> tokens(logits.cols);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::sort(tokens.begin(), tokens.end(), [&](int32_t a, int32_t b) {
    return std::pair(-logits.values[a], a) < std::pair(-logits.values[b], b);
  });
  return tokens;
}

std::vector<double> Softmax(const Tensor& logits, double temperature) {
  std::vector<double> scores(logits.values.begin(), logits.values.end());
  for (double& score : scores) score /= temperature;
  return Normalize(scores);
}

uint64_t Checksum(const uint64_t* words, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) sum += ChecksumTerm(words[i], i);
  return sum;
}

}  // namespace baton::kernels::test::reference
