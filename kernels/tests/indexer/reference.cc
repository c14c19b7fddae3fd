#include "kernels/tests/indexer/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numeric>

namespace baton::kernels::test::reference {

Tensor LayerNorm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                 float eps) {
  Tensor out = x;
  for (int row = 0; row < x.rows; ++row) {
    const double mean = std::accumulate(x[row], x[row] + x.cols, 0.0) / x.cols;
    double variance = 0;
    for (int i = 0; i < x.cols; ++i) {
      variance += (x[row][i] - mean) * (x[row][i] - mean) / x.cols;
    }
    for (int i = 0; i < x.cols; ++i) {
      out[row][i] =
          (x[row][i] - mean) / std::sqrt(variance + eps) * weight[0][i] +
          bias[0][i];
    }
  }
  return out;
}

Tensor IndexVectors(const IndexerShape& shape, const Tensor& x,
                    const Tensor& rotations, int position, int step) {
  Tensor out = x;
  const int half = shape.rope_dim / 2;
  const unsigned run = shape.quantization == Quantization::kFp8
                           ? std::gcd(shape.dim, 1 << 30)
                           : 1;
  for (int row = 0; row < x.rows; ++row, position += step) {
    std::vector<double> turned(x[row], x[row] + x.cols);
    for (int i = 0; i < half; ++i) {
      double& real = turned[shape.interleaved ? 2 * i : i];
      double& imaginary = turned[shape.interleaved ? 2 * i + 1 : half + i];
      const std::complex product =
          std::complex(real, imaginary) *
          std::complex<double>(rotations[position][i],
                               rotations[position][half + i]);
      real = product.real();
      imaginary = product.imag();
    }
    for (int i = 0; i < x.cols; ++i) {
      double sum = 0;
      for (unsigned j = 0; j < run; ++j) {
        const double term = turned[i - i % run + j];
        sum += std::popcount(i & j) % 2 == 0 ? term : -term;
      }
      out[row][i] = sum / std::sqrt(run);
    }
  }
  return out;
}

IndexLogits Logits(const Tensor& queries, const Tensor& weights,
                   const Tensor& keys) {
  IndexLogits logits = {Tensor(1, keys.rows), Tensor(1, keys.rows)};
  for (int key = 0; key < keys.rows; ++key) {
    double value = 0;
    double magnitude = 0;
    for (int head = 0; head < queries.rows; ++head) {
      double dot = 0;
      double size = 0;
      for (int i = 0; i < keys.cols; ++i) {
        const double product = double{queries[head][i]} * keys[key][i];
        dot += product;
        size += std::abs(product);
      }
      value += weights[0][head] * std::max(dot, 0.0);
      magnitude += std::abs(weights[0][head]) * size;
    }
    logits.values[0][key] = value;
    logits.magnitudes[0][key] = magnitude;
  }
  return logits;
}

std::vector<int32_t> TopK(std::span<const float> logits, int first_key,
                          int top_k) {
  std::vector<int32_t> positions(
      std::max<int64_t>(std::ssize(logits) - first_key, 0));
  std::iota(positions.begin(), positions.end(), first_key);
  std::ranges::sort(positions, std::greater(), [&](int32_t position) {
    const float logit = logits[position];
    return std::pair(std::isnan(logit) ? -INFINITY : logit, -position);
  });
  positions.resize(std::min<size_t>(positions.size(), top_k));
  std::ranges::sort(positions);
  positions.resize(top_k, -1);
  return positions;
}

}  // namespace baton::kernels::test::reference
