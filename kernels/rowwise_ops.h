// Small ops on rows of activations, which Gemma's layers need.
#ifndef BATON_KERNELS_ROWWISE_OPS_H_
#define BATON_KERNELS_ROWWISE_OPS_H_

#include "kernels/batch.h"

namespace baton::kernels {

class RowwiseOps {
 public:
  virtual ~RowwiseOps() = default;

  // x *= factor.
  virtual void Scale(Rows x, float factor) = 0;

  // sum = (sum + x / sqrt(mean(x^2) + eps) * weight) * factor.
  virtual void AddNormed(Rows x, const float* weight, float eps, float factor,
                         Rows sum) = 0;

  // gate = gelu(gate) * up, with the tanh approximation.
  virtual void GeluGate(Rows gate, Rows up) = 0;

  // logits = cap * tanh(logits / cap). They are float32, of any width.
  virtual void SoftCap(Rows logits, float cap) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_ROWWISE_OPS_H_
