// A device under test, and the memory that a test keeps on it.
#ifndef BATON_KERNELS_TESTS_RIG_H_
#define BATON_KERNELS_TESTS_RIG_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/device.h"
#include "kernels/tests/tensor.h"

namespace baton::kernels::test {

// Fills memory that must not be read or written. It is NaN in either type.
inline constexpr uint8_t kPoison = 0xff;

struct Backend {
  DeviceKind kind;
  DType dtype;
};

// Those that this build has code for, and CUDA always.
std::vector<Backend> Backends();
std::string NameOf(const Backend& backend);

struct Heads {
  int32_t q = 4;
  int32_t kv = 2;
  int32_t dim = 64;

  int32_t q_cols() const { return q * dim; }
  int32_t kv_cols() const { return 2 * kv * dim; }  // Keys, then values.
  std::string Name() const;
};

// Throws std::runtime_error when the device fails, which fails the test.
class Rig {
 public:
  // Frees, at its end, the memory that the rig allocated during its life.
  class Scope {
   public:
    explicit Scope(Rig& rig) : rig_(rig), kept_(rig.buffers_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Rig& rig_;
    size_t kept_;
  };

  // `threads` is for the CPU. BATON_TEST_SIMD=AVX2 or SSSE3 in the environment
  // keeps it from using anything wider.
  explicit Rig(const Backend& backend, int threads = 3);
  ~Rig();

  Device& device() { return *device_; }
  DType dtype() const { return backend_.dtype; }
  bool on_cpu() const { return backend_.kind == DeviceKind::kCpu; }

  // Whether a matrix may have this many rows or columns.
  bool SupportsSize(int size) const { return on_cpu() || size % 8 == 0; }
  bool Supports(const Heads& heads, int32_t vocab_size = 1024) const;
  // For batches of up to 1024 rows and 128 sequences.
  void Prepare(const Heads& heads = {}, int32_t vocab_size = 1024);

  // Loads `weights`, from unaligned memory, as equal parts of these types.
  const Matrix& Load(const Tensor& weights, const std::vector<DType>& parts);
  const Matrix& Load(const Tensor& weights) { return Load(weights, {dtype()}); }

  template <typename T>
  T* Put(const std::vector<T>& values) {
    return static_cast<T*>(PutBytes(values.data(), values.size() * sizeof(T)));
  }
  template <typename T>
  T* Poisoned(size_t count) {
    return static_cast<T*>(PutBytes(nullptr, count * sizeof(T)));
  }
  template <typename T>
  std::vector<T> Get(const T* from, size_t count) {
    std::vector<T> values(count);
    GetBytes(from, values.data(), count * sizeof(T));
    return values;
  }

  // These rows have poison between them and in a row after the last.
  Rows PoisonedRows(int rows, int cols, DType dtype);
  Rows PoisonedRows(int rows, int cols) {
    return PoisonedRows(rows, cols, dtype());
  }
  Rows Put(const Tensor& tensor, DType dtype);
  Rows Put(const Tensor& tensor) { return Put(tensor, dtype()); }
  // Takes rows as the above made them. Throws if their poison is disturbed.
  Tensor Get(const Rows& rows);

  void Sync();

 private:
  Workload WorkloadFor(const Heads& heads, int32_t vocab_size) const;
  Rows Shape(int rows, int cols, DType dtype) const;
  // Null `from` stands for poison.
  void* PutBytes(const void* from, size_t bytes);
  void GetBytes(const void* from, void* to, size_t bytes);
  bool Drain();

  Backend backend_;
  std::unique_ptr<Device> device_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<uint8_t>> matrix_parts_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
};

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_RIG_H_
