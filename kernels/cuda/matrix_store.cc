#include "kernels/cuda/matrix_store.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <thread>
#include <utility>

namespace baton::kernels::cuda {
namespace {

// One thread cannot fault in and copy a mapped file as fast as the bus takes
// it.
constexpr size_t kMaxThreads = 8;
constexpr size_t kMinElementsPerThread = size_t{1} << 20;
constexpr size_t kElementBytes = SizeOf(DType::kBFloat16);

class CudaMatrix final : public Matrix {
 public:
  CudaMatrix(Buffer memory, int32_t rows, int32_t cols, std::list<Rows>& loaded)
      : Matrix(rows, cols),
        memory_(std::move(memory)),
        loaded_(loaded),
        entry_(loaded.insert(loaded.end(), {memory_.get(), DType::kBFloat16,
                                            rows, cols, cols})) {}
  ~CudaMatrix() override { loaded_.erase(entry_); }

  const Rows& weights() const { return *entry_; }

 private:
  Buffer memory_;
  std::list<Rows>& loaded_;
  std::list<Rows>::iterator entry_;
};

// Why `parts` cannot be loaded, or empty.
std::string Refusal(std::span<const HostMatrix> parts, DType dtype) {
  if (dtype != DType::kBFloat16) {
    return "the CUDA back end computes in bfloat16, not " +
           std::string(NameOf(dtype));
  }
  if (parts.empty()) return "a matrix has no parts";
  const int32_t cols = parts.front().cols;
  if (cols <= 0 || cols % kChunk != 0) {
    return "the CUDA back end needs matrix widths that are multiples of 8, "
           "not " +
           std::to_string(cols);
  }
  int64_t rows = 0;
  for (const HostMatrix& part : parts) {
    if (part.cols != cols) {
      return "a matrix has parts of different widths: " + std::to_string(cols) +
             " and " + std::to_string(part.cols);
    }
    rows += part.rows;
    if (part.rows <= 0 || rows > std::numeric_limits<int32_t>::max()) {
      return "a matrix cannot have a part of " + std::to_string(part.rows) +
             " rows";
    }
  }
  return "";
}

}  // namespace

const Rows& WeightsOf(const Matrix& matrix) {
  return static_cast<const CudaMatrix&>(matrix).weights();
}

std::unique_ptr<Matrix> MatrixStore::Load(std::span<const HostMatrix> parts,
                                          DType dtype) {
  if (std::string refusal = Refusal(parts, dtype); !refusal.empty()) {
    failure_.Set(std::move(refusal));
    return nullptr;
  }
  const int32_t cols = parts.front().cols;
  const size_t row_bytes = cols * kElementBytes;
  int32_t rows = 0;
  for (const HostMatrix& part : parts) rows += part.rows;
  Buffer memory = AllocateOnDevice(rows * row_bytes);
  if (memory == nullptr) {
    failure_.Set("out of GPU memory for a matrix of " + std::to_string(rows) +
                 " by " + std::to_string(cols));
    return nullptr;
  }

  auto* to = static_cast<std::byte*>(memory.get());
  for (const HostMatrix& part : parts) {
    Upload(part, to);
    to += part.rows * row_bytes;
  }
  failure_.Check(cudaStreamSynchronize(queue_.stream), "loading a matrix");
  if (!failure_.ok()) return nullptr;
  return std::make_unique<CudaMatrix>(std::move(memory), rows, cols, loaded_);
}

std::vector<Rows> MatrixStore::FinishLoading() {
  rings_.clear();
  return {loaded_.begin(), loaded_.end()};
}

void MatrixStore::Upload(const HostMatrix& part, std::byte* to) {
  const size_t count = static_cast<size_t>(part.rows) * part.cols;
  const size_t threads = std::min(
      CeilDiv(count, kMinElementsPerThread),
      std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMaxThreads));
  while (rings_.size() < threads) {
    rings_.emplace_back(queue_.stream, /*slabs=*/2, failure_);
  }
  const size_t row_bytes = part.encoding == Encoding::kPlain
                               ? part.cols * kElementBytes
                               : part.BytesOf(part.cols);
  const auto upload_share = [&](size_t index) {
    const auto first = static_cast<int32_t>(part.rows * index / threads);
    const auto end = static_cast<int32_t>(part.rows * (index + 1) / threads);
    failure_.Check(cudaSetDevice(queue_.device), "selecting the GPU");
    rings_[index].Upload(part.RowsIn({first, end - first}),
                         to + first * row_bytes);
  };
  std::vector<std::jthread> others;
  for (size_t i = 1; i < threads; ++i) others.emplace_back(upload_share, i);
  upload_share(0);
}

}  // namespace baton::kernels::cuda
