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
  using Registry = std::list<std::span<const Band>>;

  CudaMatrix(Buffer memory, std::vector<Band> bands, int32_t cols,
             Registry& loaded)
      : Matrix(bands.back().first_row + bands.back().rows, cols),
        memory_(std::move(memory)),
        bands_(std::move(bands)),
        loaded_(loaded),
        entry_(loaded.insert(loaded.end(), bands_)) {}
  ~CudaMatrix() override { loaded_.erase(entry_); }

  std::span<const Band> bands() const { return bands_; }

 private:
  Buffer memory_;
  const std::vector<Band> bands_;
  Registry& loaded_;
  Registry::iterator entry_;
};

// Still without memory. In a quantised band, parts start at multiples of 8.
std::vector<Band> DivideIntoBands(std::span<const HostMatrix> parts) {
  std::vector<Band> bands;
  int32_t first_row = 0;
  for (const HostMatrix& part : parts) {
    if (bands.empty() || bands.back().quantized.encoding != part.encoding ||
        (bands.back().is_quantized() && bands.back().rows % 8 != 0)) {
      bands.push_back({.first_row = first_row});
    }
    Band& band = bands.back();
    band.rows += part.rows;
    band.plain = {nullptr, DType::kBFloat16, band.rows, part.cols, part.cols};
    band.quantized = QuantizedWeights::For(part.encoding, band.rows, part.cols);
    first_row += part.rows;
  }
  return bands;
}

size_t BytesOf(const Band& band) {
  return band.is_quantized()
             ? RoundUp(band.quantized.expert_bytes(), 256)
             : RoundUp(kElementBytes * band.rows * band.plain.cols, 256);
}

// The table of scales that `part` uses, as a matrix of bytes.
HostMatrix ScaleBytesOf(const HostMatrix& part) {
  const Scales& scales = part.scales;
  const auto size = static_cast<int32_t>(SizeOf(scales.type));
  return {
      .data = scales.data,
      .rows = CeilDiv(scales.row_offset + part.rows, scales.block_rows),
      .cols = CeilDiv(scales.col_offset + part.cols, scales.block_cols) * size,
      .stride = scales.stride * size,
      .encoding = Encoding::kFp8};
}

int LargestExponent(const HostMatrix& bytes) {
  std::byte largest{};
  for (int32_t row = 0; row < bytes.rows; ++row) {
    largest = std::max(largest,
                       std::ranges::max(std::span(bytes.Row(row), bytes.cols)));
  }
  return std::to_integer<int>(largest) - 127;
}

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

std::span<const Band> BandsOf(const Matrix& matrix) {
  return static_cast<const CudaMatrix&>(matrix).bands();
}

const Rows& WeightsOf(const Matrix& matrix) { return BandsOf(matrix)[0].plain; }

std::unique_ptr<Matrix> MatrixStore::Load(std::span<const HostMatrix> parts,
                                          DType dtype) {
  if (std::string refusal = Refusal(parts, dtype); !refusal.empty()) {
    failure_.Set(std::move(refusal));
    return nullptr;
  }
  const int32_t cols = parts.front().cols;
  std::vector<Band> bands = DivideIntoBands(parts);
  size_t bytes = 0;
  for (const Band& band : bands) bytes += BytesOf(band);
  Buffer memory = AllocateOnDevice(bytes);
  if (memory == nullptr) {
    failure_.Set("out of GPU memory for a matrix of " +
                 std::to_string(bands.back().first_row + bands.back().rows) +
                 " by " + std::to_string(cols));
    return nullptr;
  }

  auto* to = static_cast<std::byte*>(memory.get());
  auto part = parts.begin();
  for (Band& band : bands) {
    if (band.is_quantized()) {
      band.quantized.data = to;
      failure_.Check(cudaMemsetAsync(to, 0, BytesOf(band), queue_.stream),
                     "loading a matrix");
    } else {
      band.plain.data = to;
    }
    for (int32_t row = 0; row < band.rows; row += part++->rows) {
      if (band.is_quantized()) {
        Pack(*part, band.quantized, 0, row);
      } else {
        Upload(*part, to + kElementBytes * row * cols);
      }
    }
    to += BytesOf(band);
  }
  failure_.Check(cudaStreamSynchronize(queue_.stream), "loading a matrix");
  if (!failure_.ok()) return nullptr;
  return std::make_unique<CudaMatrix>(std::move(memory), std::move(bands), cols,
                                      loaded_);
}

std::vector<Rows> MatrixStore::FinishLoading() {
  rings_.clear();
  staging_.reset();
  staging_bytes_ = 0;
  std::vector<Rows> plain;
  for (const std::span<const Band> bands : loaded_) {
    for (const Band& band : bands) {
      if (!band.is_quantized()) plain.push_back(band.plain);
    }
  }
  return plain;
}

void MatrixStore::Pack(const HostMatrix& part, const QuantizedWeights& to,
                       int32_t expert, int32_t first_line) {
  const HostMatrix scale_bytes = ScaleBytesOf(part);
  if (!IsLoadable(part)) {
    failure_.Set("the CUDA back end cannot pack weights in blocks of " +
                 std::to_string(part.scales.block_rows) + " by " +
                 std::to_string(part.scales.block_cols));
  } else if (part.encoding == Encoding::kMxFp4 &&
             LargestExponent(scale_bytes) > kMaxFp4Exponent) {
    failure_.Set("the CUDA back end needs MXFP4 scales of at most 2^" +
                 std::to_string(kMaxFp4Exponent) + ", not 2^" +
                 std::to_string(LargestExponent(scale_bytes)));
  }
  const size_t code_bytes = part.BytesOf(part.cols) * part.rows;
  const size_t bytes =
      code_bytes + scale_bytes.BytesOf(scale_bytes.cols) * scale_bytes.rows;
  if (bytes > staging_bytes_) {
    failure_.Check(cudaStreamSynchronize(queue_.stream), "packing weights");
    staging_.reset();
    staging_ = AllocateOnDevice(bytes);
    staging_bytes_ = bytes;
  }
  if (staging_ == nullptr)
    failure_.Set("out of GPU memory for packing weights");
  if (!failure_.ok()) return;

  auto* codes = static_cast<std::byte*>(staging_.get());
  Upload(part, codes);
  Upload(scale_bytes, codes + code_bytes);
  StagedWeights staged = {codes, part.rows, part.cols, part.scales};
  staged.scales.data = codes + code_bytes;
  staged.scales.stride =
      scale_bytes.cols / static_cast<int32_t>(SizeOf(part.scales.type));
  failure_.Check(LaunchPackWeights(queue_, staged, to, expert, first_line),
                 "packing weights");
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
