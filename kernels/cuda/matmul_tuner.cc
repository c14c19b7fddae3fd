#include "kernels/cuda/matmul_tuner.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <ranges>
#include <string>
#include <vector>

#include "kernels/cuda/gemm.h"

namespace baton::kernels::cuda {
namespace {

constexpr std::array<int32_t, 14> kRowBuckets = {
    32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096};
constexpr size_t kMaxOutputBytes = size_t{256} << 20;
constexpr int kSuggestions = 4;
// With more rows and more results LaunchGemm is only a last resort.
constexpr int32_t kMaxContestedRows = 128;
constexpr int64_t kMaxContestedResults = 1 << 18;
// Another process may take the card during one, so the best counts.
constexpr int kTrials = 3;
constexpr int kRepeats = 4;
// A later candidate must win by more than the noise.
constexpr float kMargin = 0.99f;

bool IsSmall(const Product& product) {
  return product.x.rows <= kMaxContestedRows ||
         int64_t{product.x.rows} * product.out.cols <= kMaxContestedResults;
}

class Tuner {
 public:
  Tuner(const Queue& queue, const CublasLt& library,
        std::span<const Rows> matrices, Failure& failure)
      : queue_(queue),
        library_(library),
        matrices_(matrices),
        failure_(failure),
        start_(CreateEvent(cudaEventDefault, failure)),
        stop_(CreateEvent(cudaEventDefault, failure)) {}

  // Builds a probe, and LaunchGemm's answer to it.
  bool Prepare(int32_t rows, DType out_dtype) {
    const int32_t outputs = matrices_.front().rows;
    const int32_t inputs = matrices_.front().cols;
    probe_ = {
        .x = NewRows(DType::kBFloat16, std::max(rows, kProbePeriod), inputs),
        .weights = NewRows(DType::kBFloat16, outputs, inputs),
        .out = NewRows(out_dtype, rows, outputs)};
    expected_ = NewRows(out_dtype, kProbePeriod, outputs);
    differs_ = static_cast<int32_t*>(NewRows(DType::kFloat32, 1, 1).data);
    // LaunchGemm reads weights early, so they must be finished first.
    return failure_.ok() &&
           Check(LaunchFillProbe(queue_, probe_.x, probe_.weights)) &&
           Check(cudaStreamSynchronize(queue_.stream)) &&
           Check(LaunchGemm(queue_, {.x = probe_.x.First(kProbePeriod),
                                     .weights = probe_.weights,
                                     .out = expected_}));
  }

  // For few results the library may suggest only algorithms that split sums, so
  // the one chosen for more rows is a candidate too.
  std::optional<Algorithm> Choose(int32_t rows) {
    const Product probe = {.x = probe_.x.First(rows),
                           .weights = probe_.weights,
                           .out = probe_.out.First(rows)};
    std::optional<Algorithm> best;
    float best_time = std::numeric_limits<float>::infinity();
    const auto consider = [&](const std::optional<Algorithm>& candidate) {
      const float time = Time(candidate, probe);
      if (time >= kMargin * best_time) return;
      best = candidate;
      best_time = time;
    };
    for (const Algorithm& algorithm : library_.Suggest(probe, kSuggestions)) {
      if (Matches(algorithm, probe)) consider(algorithm);
    }
    if (IsSmall(probe) && latest_ && Matches(*latest_, probe))
      consider(latest_);
    if (best) latest_ = best;
    if (best && IsSmall(probe)) consider(std::nullopt);
    return best;
  }

 private:
  bool Check(cudaError_t status) {
    return failure_.Check(status, "choosing matrix product algorithms");
  }

  Rows NewRows(DType dtype, int32_t rows, int32_t cols) {
    const int64_t stride = RoundUp(cols, kChunk);
    const size_t bytes = rows * stride * SizeOf(dtype);
    const Buffer& buffer = buffers_.emplace_back(AllocateOnDevice(bytes));
    if (buffer == nullptr) {
      failure_.Set("out of GPU memory for the " + std::to_string(bytes) +
                   " bytes that checking matrix products takes");
    }
    return {buffer.get(), dtype, rows, cols, stride};
  }

  bool Matches(const Algorithm& algorithm, const Product& probe) {
    const Rows& out = probe.out;
    int32_t differs = 1;
    // Or an output that it does not write could pass.
    return Check(cudaMemsetAsync(out.data, 0xff,
                                 out.rows * out.stride * SizeOf(out.dtype),
                                 queue_.stream)) &&
           Check(
               cudaMemsetAsync(differs_, 0, sizeof(differs), queue_.stream)) &&
           library_.Run(algorithm, probe, queue_.stream) &&
           Check(LaunchCompareProbe(queue_, out, expected_, differs_)) &&
           Check(cudaMemcpyAsync(&differs, differs_, sizeof(differs),
                                 cudaMemcpyDeviceToHost, queue_.stream)) &&
           Check(cudaStreamSynchronize(queue_.stream)) && differs == 0;
  }

  // Milliseconds for one product.
  float Time(const std::optional<Algorithm>& algorithm, Product product) {
    const auto run = [&] {
      product.weights = matrices_[turn_++ % matrices_.size()];
      if (algorithm) {
        library_.Run(*algorithm, product, queue_.stream);
      } else {
        Check(LaunchGemm(queue_, product));
      }
    };
    // Among the library's large products a wrong choice costs little.
    if (!IsSmall(product)) return Milliseconds(run);

    // Small ones are over before the host has queued the next, and serve in
    // graphs anyway.
    const OwnedExecutable graph = CaptureStream(queue_.stream, failure_, [&] {
      for (int i = 0; i < kRepeats; ++i) run();
    });
    float best = std::numeric_limits<float>::infinity();
    for (int trial = 0; graph != nullptr && trial < kTrials; ++trial) {
      best = std::min(best, Milliseconds([&] {
                        Check(cudaGraphLaunch(graph.get(), queue_.stream));
                      }));
    }
    return best / kRepeats;
  }

  float Milliseconds(const std::function<void()>& run) {
    run();  // Keeps the card busy while the rest is queued.
    Check(cudaEventRecord(start_.get(), queue_.stream));
    run();
    Check(cudaEventRecord(stop_.get(), queue_.stream));
    Check(cudaEventSynchronize(stop_.get()));
    float time = 0;
    Check(cudaEventElapsedTime(&time, start_.get(), stop_.get()));
    return time;
  }

  const Queue& queue_;
  const CublasLt& library_;
  const std::span<const Rows> matrices_;
  Failure& failure_;
  const OwnedEvent start_;
  const OwnedEvent stop_;
  std::vector<Buffer> buffers_;
  Product probe_;
  Rows expected_;
  int32_t* differs_ = nullptr;
  size_t turn_ = 0;
  std::optional<Algorithm> latest_;  // The library's best at the last size.
};

}  // namespace

Choices TuneMatMul(const Queue& queue, const CublasLt& library,
                   std::span<const Rows> matrices, DType out_dtype,
                   int32_t max_rows, Failure& failure) {
  Choices choices = {{kStreamedRows, std::nullopt}};
  const size_t row_bytes = matrices.front().rows * SizeOf(out_dtype);
  for (const int32_t rows : kRowBuckets) {
    if (choices.rbegin()->first >= max_rows) break;
    if (rows * row_bytes <= kMaxOutputBytes) choices[rows] = std::nullopt;
  }
  if (choices.size() == 1) return choices;

  Tuner tuner(queue, library, matrices, failure);
  if (!tuner.Prepare(choices.rbegin()->first, out_dtype)) return choices;
  for (auto& [rows, choice] : choices | std::views::reverse) {
    if (rows > kStreamedRows && failure.ok()) choice = tuner.Choose(rows);
  }
  failure.Check(cudaStreamSynchronize(queue.stream), "checking products");
  return choices;
}

}  // namespace baton::kernels::cuda
