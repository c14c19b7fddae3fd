#include "kernels/cuda/synthetic_model.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "kernels/portable.h"

namespace baton::kernels::cuda {
namespace {

// Matrices and the cache are cut from this many values, again and again.
constexpr size_t kNoiseSize = size_t{32} << 20;
constexpr float kEps = 1e-6f;

// In [-1, 1).
float Uniform(uint64_t index) {
  return static_cast<float>(Mix64((index + 1) * kGoldenGamma) >> 40) *
             0x1p-23f -
         1;
}

std::vector<float> Around(float centre, int32_t count) {
  std::vector<float> values(count);
  for (int32_t i = 0; i < count; ++i) values[i] = centre + Uniform(i) / 4;
  return values;
}

std::vector<float> Rotations(int32_t positions, int32_t head_dim) {
  std::vector<float> table(static_cast<size_t>(positions) * head_dim);
  const int32_t half = head_dim / 2;
  for (int32_t i = 0; i < half; ++i) {
    const float frequency = std::pow(1e6f, -static_cast<float>(i) / half);
    for (int32_t position = 0; position < positions; ++position) {
      table[position * head_dim + i] = std::cos(position * frequency);
      table[position * head_dim + half + i] = std::sin(position * frequency);
    }
  }
  return table;
}

}  // namespace

template <typename T>
T* SyntheticModel::Allocate(size_t count) {
  const Buffer& buffer =
      buffers_.emplace_back(device_.Allocate(count * sizeof(T)));
  if (buffer == nullptr) throw std::runtime_error("out of device memory");
  return static_cast<T*>(buffer.get());
}

template <typename T>
void SyntheticModel::Upload(const std::vector<T>& values, const T* to) {
  device_.Upload(values.data(), const_cast<T*>(to), values.size() * sizeof(T));
}

template <typename T>
T* SyntheticModel::Constant(const std::vector<T>& values) {
  T* data = Allocate<T>(values.size());
  Upload(values, data);
  return data;
}

Rows SyntheticModel::NewRows(int32_t rows, int32_t cols, DType dtype) {
  const int32_t stride = (cols + 7) / 8 * 8;
  return {Allocate<std::byte>(SizeOf(dtype) * rows * stride), dtype, rows, cols,
          stride};
}

std::unique_ptr<Matrix> SyntheticModel::NewMatrix(int32_t rows, int32_t cols,
                                                  bool fp8) {
  // Each part starts one element later, so that no two rows are equal.
  auto most = static_cast<int32_t>(kNoiseSize / cols - 1);
  if (fp8) most -= most % kFp8Block;
  std::vector<HostMatrix> parts;
  for (int32_t first = 0; first < rows; first += most) {
    HostMatrix part = {&noise_[parts.size()], DType::kBFloat16,
                       std::min(most, rows - first), cols};
    if (fp8) {
      // All the noise's scales are nearly the same, so any will do.
      part.data = fp8_noise_.Row(0) + parts.size();
      part.encoding = Encoding::kFp8;
      part.scales = fp8_noise_.scales;
      part.scales.stride = 1;
    }
    parts.push_back(part);
  }
  std::unique_ptr<Matrix> matrix = device_.LoadMatrix(parts, DType::kBFloat16);
  if (matrix == nullptr) throw std::runtime_error(device_.error());
  return matrix;
}

SyntheticModel::SyntheticModel(Device& device, const ModelShape& shape)
    : device_(device), shape_(shape), noise_(kNoiseSize) {
  const float scale = 3 / std::sqrt(static_cast<float>(shape.hidden));
  for (size_t i = 0; i < kNoiseSize; ++i) {
    noise_[i] = FloatToBFloat16(Uniform(i) * scale);
  }
  if (shape.fp8) {
    fp8_noise_ = QuantizedToFp8(
        {noise_.data(), DType::kBFloat16, kNoiseSize / kFp8Block, kFp8Block});
  }
  const int32_t q_cols = shape.q_heads * shape.head_dim;
  const int32_t qkv_cols = q_cols + 2 * shape.kv_heads * shape.head_dim;
  for (int32_t i = 0; i < shape.layers; ++i) {
    layers_.push_back(
        {NewMatrix(qkv_cols, shape.hidden, shape.fp8),
         NewMatrix(shape.hidden, q_cols, shape.fp8),
         NewMatrix(2 * shape.intermediate, shape.hidden, shape.fp8),
         NewMatrix(shape.hidden, shape.intermediate, shape.fp8)});
  }
  head_ = NewMatrix(shape.vocab_size, shape.hidden, /*fp8=*/false);

  norm_ = Constant(Around(1, std::max(shape.hidden, shape.head_dim)));
  if (shape.biases)
    bias_ = Constant(Around(0, std::max(qkv_cols, 2 * shape.intermediate)));
  rotations_ = Constant(Rotations(shape.max_context, shape.head_dim));
  residual_ = NewRows(shape.max_rows, shape.hidden);
  hidden_ = NewRows(shape.max_rows, shape.hidden);
  qkv_ = NewRows(shape.max_rows, qkv_cols);
  attended_ = NewRows(shape.max_rows, q_cols);
  gate_up_ = NewRows(shape.max_rows, 2 * shape.intermediate);
  gated_ = NewRows(shape.max_rows, shape.intermediate);
  last_ = NewRows(shape.max_seqs, shape.hidden);

  const size_t seqs = shape.max_seqs;
  std::vector<int32_t> tokens(seqs * (shape.max_context + 1));
  for (size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = Mix64(i % (shape.max_context + 1)) % shape.vocab_size;
  }
  const int32_t pages_stride = shape.max_context / shape.page_size + 1;
  batch_ = {.table = {.tokens = Constant(tokens),
                      .tokens_stride = shape.max_context + 1,
                      .pages = Allocate<int32_t>(seqs * pages_stride),
                      .pages_stride = pages_stride,
                      .lengths = Allocate<int32_t>(seqs)},
            .seats = Allocate<int32_t>(seqs),
            .row_starts = Allocate<int32_t>(seqs + 1),
            .row_seats = Allocate<int32_t>(shape.max_rows),
            .row_positions = Allocate<int32_t>(shape.max_rows)};
  sample_ = {
      .logits = NewRows(shape.max_seqs, shape.vocab_size, DType::kFloat32),
      .batch_rows = Allocate<int32_t>(seqs),
      .params = Allocate<SampleParams>(seqs),
      .results = Allocate<SampleResult>(seqs)};
  FillCache();
}

SyntheticModel::~SyntheticModel() {
  device_.Record()->Wait(std::chrono::minutes(1));
}

void SyntheticModel::Prepare() {
  if (!device_.Prepare({DType::kBFloat16,
                        {{shape_.q_heads, shape_.kv_heads, shape_.head_dim}},
                        shape_.max_rows,
                        shape_.max_seqs,
                        shape_.vocab_size,
                        shape_.row_invariant})) {
    throw std::runtime_error(device_.error());
  }
}

void SyntheticModel::FillCache() {
  const int64_t region =
      int64_t{2} * shape_.kv_heads * shape_.page_size * shape_.head_dim;
  const int64_t page = region * shape_.layers;
  const size_t size = page * shape_.pages;
  auto* pool = Allocate<uint16_t>(size);
  // The noise is uploaded to the pool's start and end, and copied to the rest.
  const size_t copies = size / kNoiseSize;
  device_.Upload(noise_.data(), pool + copies * kNoiseSize,
                 size % kNoiseSize * sizeof(uint16_t));
  if (copies > 0) {
    constexpr size_t kBytes = kNoiseSize * sizeof(uint16_t);
    device_.Upload(noise_.data(), pool, kBytes);
    Finish();
    std::vector<int32_t> others(copies - 1);
    std::iota(others.begin(), others.end(), 1);
    device_.CopyPages(
        {pool, kBytes, kBytes, std::vector<int32_t>(others.size())},
        {pool, kBytes, kBytes, others});
  }
  for (int32_t i = 0; i < shape_.layers; ++i) {
    layers_[i].cache = {pool + i * region, DType::kBFloat16, 2 * page,
                        shape_.page_size,  shape_.kv_heads,  shape_.head_dim};
  }
}

void SyntheticModel::SetStep(std::span<const Chunk> chunks,
                             const SampleParams& params) {
  std::vector<int32_t> seats;
  std::vector<int32_t> row_starts = {0};
  std::vector<int32_t> last_rows;
  lengths_.clear();
  batch_.max_seq_rows = 0;
  int32_t next_page = 0;
  for (const Chunk& chunk : chunks) {
    std::vector<int32_t> pages(
        (chunk.cached + chunk.rows - 1) / shape_.page_size + 1);
    for (int32_t& page : pages) page = next_page++ % shape_.pages;
    Upload(pages,
           batch_.table.pages + seats.size() * batch_.table.pages_stride);
    seats.push_back(static_cast<int32_t>(seats.size()));
    row_starts.push_back(row_starts.back() + chunk.rows);
    last_rows.push_back(row_starts.back() - 1);
    lengths_.push_back(chunk.cached);
    batch_.max_seq_rows = std::max(batch_.max_seq_rows, chunk.rows);
  }
  batch_.num_seqs = static_cast<int32_t>(chunks.size());
  batch_.num_rows = row_starts.back();
  batch_.max_seq_length = shape_.max_context;
  sample_.logits.rows = batch_.num_seqs;
  Upload(seats, batch_.seats);
  Upload(row_starts, batch_.row_starts);
  Upload(last_rows, sample_.batch_rows);
  Upload(std::vector(chunks.size(), params), sample_.params);
  Rewind();
}

void SyntheticModel::Rewind() { Upload(lengths_, batch_.table.lengths); }

void SyntheticModel::Forward() {
  const Rows hidden = Used(hidden_);
  const Rows residual = Used(residual_);
  device_.BeginStep(batch_);
  device_.Embed(batch_, *head_, residual);
  Rows delta;
  for (const Layer& layer : layers_) {
    device_.NormAndMatMul({delta, residual, norm_, kEps, hidden}, *layer.qkv,
                          bias_, Used(qkv_));
    Attend(layer);
    device_.MatMul(Used(attended_), *layer.output, nullptr, hidden);
    device_.NormAndGatedMatMul({hidden, residual, norm_, kEps, hidden},
                               *layer.gate_up, bias_, Used(gate_up_),
                               Used(gated_), {});
    device_.MatMul(Used(gated_), *layer.down, nullptr, hidden);
    delta = hidden;
  }
  device_.AddRmsNorm(delta, residual, norm_, kEps, hidden);
  const Rows last = last_.First(batch_.num_seqs);
  device_.GatherRows(hidden, sample_.batch_rows, last);
  device_.MatMul(last, *head_, nullptr, sample_.logits);
}

void SyntheticModel::Attend(const Layer& layer) {
  device_.RopeAndAttend(
      batch_, {Used(qkv_), shape_.q_heads, norm_, norm_, kEps, rotations_},
      layer.cache, 1 / std::sqrt(static_cast<float>(shape_.head_dim)),
      Used(attended_), {});
}

void SyntheticModel::AttendAgain(const Layer& layer) {
  device_.Attention(batch_, Used(qkv_).Columns(0, attended_.cols), layer.cache,
                    1 / std::sqrt(static_cast<float>(shape_.head_dim)),
                    Used(attended_), {});
}

void SyntheticModel::Sample() { device_.Sample(batch_, sample_); }

void SyntheticModel::Finish() {
  if (device_.Record()->Wait(std::chrono::minutes(1)) != Event::State::kDone) {
    throw std::runtime_error("the device did not finish: " + device_.error());
  }
}

std::vector<float> SyntheticModel::ReadLogits(int32_t seq) {
  const Rows& logits = sample_.logits;
  const size_t bytes = logits.cols * sizeof(float);
  const Buffer host = device_.AllocateHost(bytes);
  device_.Download(static_cast<float*>(logits.data) + seq * logits.stride,
                   host.get(), bytes);
  Finish();
  const auto* values = static_cast<const float*>(host.get());
  return {values, values + logits.cols};
}

}  // namespace baton::kernels::cuda
