// The ops as their definitions state them, in double precision.
#ifndef BATON_KERNELS_TESTS_REFERENCE_H_
#define BATON_KERNELS_TESTS_REFERENCE_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/sampling.h"
#include "kernels/tests/rig.h"
#include "kernels/tests/tensor.h"

namespace baton::kernels::test::reference {

// Vectors, such as `bias` and `weight`, are tensors of one row. An empty one is
// absent.

Tensor Add(const Tensor& a, const Tensor& b);
// Norms each run of weight.cols columns.
Tensor RmsNorm(const Tensor& x, const Tensor& weight, float eps);
Tensor MatMul(const Tensor& x, const Tensor& weights, const Tensor& bias);
Tensor Gate(const Tensor& gate_and_up, const Gating& gating);

// RopeArgs::rotations for the usual frequencies.
Tensor Rotations(int positions, int head_dim);
// Rotates each head of `x`, whose first row is at `position`.
Tensor Rotate(const Tensor& x, const Tensor& rotations, int position);

struct Attended {
  Tensor out;
  // The same weighted mean, of the values' magnitudes. Errors in the weights
  // are in proportion to it.
  Tensor magnitudes;
  Tensor log_sums;  // Of each head's softmax.
};

// The natural log of the sum of their exponentials; minus infinity for none.
double LogSum(const std::vector<double>& scores);

// `q` holds the queries of the last rows of `kv`, which is [keys | values].
// Each sees the keys up to its own position if `causal`, and only the ones that
// `sees` allows, if it is given. With no keys the output is zero.
using Sees = std::function<bool(int position, int kv_head, int key)>;
Attended Attention(const Heads& heads, const Tensor& q, const Tensor& kv,
                   float scale, const Sees& sees = nullptr, bool causal = true);

struct SampleCase {
  Tensor logits;        // One row.
  SampleParams params;  // Its range of biases is ignored.
  std::vector<int32_t> history = {0};
  std::vector<LogitBias> biases;
};

SampleResult Sample(const SampleCase& row);

// Token ids, the most likely first, and the softmax of the logits.
std::vector<int32_t> Ranking(const Tensor& logits);
std::vector<double> Softmax(const Tensor& logits, double temperature);

uint64_t Checksum(const uint64_t* words, size_t count);

}  // namespace baton::kernels::test::reference

#endif  // BATON_KERNELS_TESTS_REFERENCE_H_
