#ifndef BATON_KERNELS_COLLECTIVE_OPS_H_
#define BATON_KERNELS_COLLECTIVE_OPS_H_

namespace baton::kernels {

class CollectiveOps {
 public:
  virtual ~CollectiveOps() = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_COLLECTIVE_OPS_H_
