// The vector loops of latent attention, over small matrices of floats. A row's
// result never depends on the other rows.
#ifndef BATON_KERNELS_CPU_LATENT_PANELS_H_
#define BATON_KERNELS_CPU_LATENT_PANELS_H_

#include <cstdint>

namespace baton::kernels::cpu {

// Owns nothing.
struct Panel {
  float* data;
  int rows;
  int cols;
  int64_t stride;

  float* operator[](int row) const { return data + row * stride; }
  Panel First(int count) const { return {data, count, cols, stride}; }
};

// out = a * b^T, in the first b.rows columns of `out`.
void MultiplyTransposed(const Panel& a, const Panel& b, const Panel& out);

// out += a * b, term by term, from the first b.rows columns of `a` and the
// first out.cols of `b`.
void MultiplyAdd(const Panel& a, const Panel& b, const Panel& out);

// Replaces each value, which is not positive, by its exponential.
void Exponentiate(float* values, int count);

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_LATENT_PANELS_H_
