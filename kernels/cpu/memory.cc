#include "kernels/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

namespace baton::kernels::cpu {
namespace {

constexpr size_t kAlignment = 256;

// Smaller buffers come from the heap, where sanitizers can see their ends.
constexpr size_t kSmallestMapping = size_t{1} << 20;

}  // namespace

Buffer AllocateLazily(size_t bytes) {
  void* data = nullptr;
  if (bytes < kSmallestMapping) {
    if (posix_memalign(&data, kAlignment, std::max<size_t>(bytes, 1)) != 0) {
      return nullptr;
    }
    return {data, [](void* owned) { std::free(owned); }};
  }
  data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  return {data, [bytes](void* owned) { munmap(owned, bytes); }};
}

float* Scratch::Floats(size_t count) {
  if (count > capacity_) {
    capacity_ = 0;
    buffer_ = AllocateLazily(count * sizeof(float));
    if (buffer_ == nullptr) throw std::bad_alloc();
    capacity_ = count;
  }
  return static_cast<float*>(buffer_.get());
}

}  // namespace baton::kernels::cpu
