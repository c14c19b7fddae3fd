// A decoder with made-up weights, for tests and benchmarks at real sizes.
#ifndef BATON_KERNELS_CUDA_SYNTHETIC_MODEL_H_
#define BATON_KERNELS_CUDA_SYNTHETIC_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/device.h"

namespace baton::kernels::cuda {

// The defaults are Qwen3-8B's.
struct ModelShape {
  int32_t layers = 36;
  int32_t hidden = 4096;
  int32_t q_heads = 32;
  int32_t kv_heads = 8;
  int32_t head_dim = 128;
  int32_t intermediate = 12288;
  int32_t vocab_size = 151936;
  bool biases = false;        // On the products that follow a norm.
  bool fp8 = false;           // In blocks, for the layers' weights.
  bool row_invariant = true;  // As in Workload.

  int32_t max_rows = 8192;
  int32_t max_seqs = 256;
  int32_t max_context = 40960;
  int32_t page_size = 16;
  int32_t pages = 0;
};

// One sequence's part in a step.
struct Chunk {
  int32_t cached = 0;
  int32_t rows = 1;
};

// Every sequence has the same made-up prompt. Failures are the device's, and
// throw std::runtime_error.
class SyntheticModel {
 public:
  struct Layer {
    std::unique_ptr<Matrix> qkv;
    std::unique_ptr<Matrix> output;
    std::unique_ptr<Matrix> gate_up;
    std::unique_ptr<Matrix> down;
    KvCache cache;
  };

  // Loads the weights, and fills the cache with noise. `device` must outlive
  // this.
  SyntheticModel(Device& device, const ModelShape& shape);
  ~SyntheticModel();

  // Prepares the device. Comes before any step.
  void Prepare();

  // Queues the inputs of a step that samples from each chunk's last row.
  // Sequence i has seat i, and its pages follow those of the one before.
  void SetStep(std::span<const Chunk> chunks, const SampleParams& params = {});
  // Puts the lengths back to where SetStep left them.
  void Rewind();

  // A step is Forward, then Sample. Attend is one part of Forward.
  void Forward();
  void Sample();
  void Attend(const Layer& layer);
  // Without norms, rotation or the cache write, which Forward has done.
  void AttendAgain(const Layer& layer);

  // Waits for the device.
  void Finish();
  std::vector<float> ReadLogits(int32_t seq);

  const ModelShape& shape() const { return shape_; }
  const Batch& batch() const { return batch_; }
  const std::vector<Layer>& layers() const { return layers_; }
  const Matrix& head() const { return *head_; }
  void* pool() const { return layers_.front().cache.data; }
  size_t page_bytes() const { return layers_.front().cache.page_stride_bytes; }

 private:
  template <typename T>
  T* Allocate(size_t count);
  template <typename T>
  T* Constant(const std::vector<T>& values);
  template <typename T>
  void Upload(const std::vector<T>& values, const T* to);
  Rows NewRows(int32_t rows, int32_t cols, DType dtype = DType::kBFloat16);
  std::unique_ptr<Matrix> NewMatrix(int32_t rows, int32_t cols, bool fp8);
  void FillCache();
  Rows Used(const Rows& rows) const { return rows.First(batch_.num_rows); }

  Device& device_;
  const ModelShape shape_;
  std::vector<uint16_t> noise_;
  HostMatrix fp8_noise_;
  std::vector<Buffer> buffers_;
  std::vector<Layer> layers_;
  std::unique_ptr<Matrix> head_;  // Also the embeddings.

  const float* norm_ = nullptr;
  const float* bias_ = nullptr;
  const float* rotations_ = nullptr;
  Rows residual_, hidden_, qkv_, attended_, gate_up_, gated_, last_;
  Batch batch_;
  SampleArgs sample_;
  std::vector<int32_t> lengths_;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_SYNTHETIC_MODEL_H_
