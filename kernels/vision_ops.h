#ifndef BATON_KERNELS_VISION_OPS_H_
#define BATON_KERNELS_VISION_OPS_H_

namespace baton::kernels {

class VisionOps {
 public:
  virtual ~VisionOps() = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_VISION_OPS_H_
