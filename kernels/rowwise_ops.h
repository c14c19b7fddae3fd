// Small ops on rows of activations, which Gemma's layers need.
#ifndef BATON_KERNELS_ROWWISE_OPS_H_
#define BATON_KERNELS_ROWWISE_OPS_H_

namespace baton::kernels {

class RowwiseOps {
 public:
  virtual ~RowwiseOps() = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_ROWWISE_OPS_H_
