#ifndef BATON_KERNELS_CPU_MEMORY_H_
#define BATON_KERNELS_CPU_MEMORY_H_

#include <cstddef>

#include "kernels/device.h"

namespace baton::kernels::cpu {

// Null on failure. A large buffer takes no memory until it is touched.
Buffer AllocateLazily(size_t bytes);

// Temporary memory that is reused from op to op.
class Scratch {
 public:
  // Room for `count` floats with unspecified values, valid until the next
  // call. Throws std::bad_alloc.
  float* Floats(size_t count);

 private:
  Buffer buffer_;
  size_t capacity_ = 0;
};

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_MEMORY_H_
