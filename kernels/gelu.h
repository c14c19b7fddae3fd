// GELU's tanh approximation, as x * sigmoid(x * (linear + cubic * x^2)).
#ifndef BATON_KERNELS_GELU_H_
#define BATON_KERNELS_GELU_H_

namespace baton::kernels {

inline constexpr float kGeluLinear = 1.5957691216f;  // 2 * sqrt(2 / pi)
inline constexpr float kGeluCubic = kGeluLinear * 0.044715f;

}  // namespace baton::kernels

#endif  // BATON_KERNELS_GELU_H_
