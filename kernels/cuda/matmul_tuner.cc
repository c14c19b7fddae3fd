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

constexpr std::array<int32_t, 17> kRowBuckets = {
    1,   8,   16,  32,   64,   96,   128,  192, 256,
    384, 512, 768, 1024, 1536, 2048, 3072, 4096};
constexpr size_t kMaxOutputBytes = size_t{256} << 20;
// With more rows and more results LaunchGemm is only a last resort.
constexpr int32_t kMaxContestedRows = 128;
constexpr int64_t kMaxContestedResults = 1 << 18;
// Shorter products are over before the host has queued the next, so they are
// timed in graphs of several.
constexpr double kMaxShortFlops = 2e10;
constexpr int kRepeats = 4;
// Another process may take the card during a trial, so the best counts, and
// trials go on until a second one is close to it.
constexpr int kMaxTrials = 6;
constexpr float kClose = 1.1f;
// A later candidate must win by more than the noise.
constexpr float kMargin = 0.98f;
constexpr float kNever = std::numeric_limits<float>::infinity();

bool IsSmall(const Product& product) {
  return product.x.rows <= kMaxContestedRows ||
         int64_t{product.x.rows} * product.out.cols <= kMaxContestedResults;
}

// Queues one product.
using Launcher = std::function<cudaError_t(const Product&)>;

// The fastest so far.
template <typename Way>
struct Best {
  void Consider(const std::optional<Way>& candidate, float its_time) {
    if (its_time >= kMargin * time) return;
    way = candidate;
    time = its_time;
  }

  std::optional<Way> way;
  float time = kNever;
};

class Tuner {
 public:
  Tuner(const Queue& queue, const CublasLt& library,
        std::span<const Rows> matrices, Failure& failure)
      : queue_(queue),
        library_(library),
        matrices_(matrices),
        failure_(failure) {
    for (OwnedEvent& mark : marks_) {
      mark = CreateEvent(cudaEventDefault, failure);
    }
  }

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

  Choice Choose(int32_t rows) {
    const Product probe = {.x = probe_.x.First(rows),
                           .weights = probe_.weights,
                           .out = probe_.out.First(rows)};
    const Best<Tiling> own = TimeOwn(probe);
    const Best<Algorithm> library = TimeLibrary(probe);
    const float to_beat = kMargin * own.time;
    if (library.time >= to_beat) return {own.way};
    return {own.way, library.way,
            to_beat == kNever || library.time + TimeGate(probe) < to_beat};
  }

 private:
  Best<Tiling> TimeOwn(const Product& probe) {
    Best<Tiling> best;
    if (probe.x.rows > kStreamedRows && SuitsWarpgroups(queue_, probe)) {
      for (const Tiling& tiling : LikelyTilings(queue_, probe)) {
        best.Consider(tiling, Time(probe, [&](const Product& product) {
                        return LaunchWarpgroupGemm(queue_, product, tiling);
                      }));
      }
    }
    if (IsSmall(probe)) {
      best.Consider(std::nullopt, Time(probe, [&](const Product& product) {
                      return LaunchGemm(queue_, product);
                    }));
    }
    return best;
  }

  // For few results the library may suggest only algorithms that split sums, so
  // the one chosen for more rows is a candidate too.
  Best<Algorithm> TimeLibrary(const Product& probe) {
    const bool invariant = !library_.splits();
    // Beside the warpgroup kernel, its later suggestions seldom win.
    const int count = !invariant ? 8 : queue_.warpgroups ? 2 : 4;
    std::vector<Algorithm> algorithms = library_.Suggest(probe, count);
    if (IsSmall(probe) && latest_) algorithms.push_back(*latest_);
    Best<Algorithm> best;
    for (const Algorithm& algorithm : algorithms) {
      if (invariant ? !Matches(algorithm, probe)
                    : !library_.Run(algorithm, probe, queue_.stream)) {
        continue;
      }
      best.Consider(algorithm, Time(probe, [&](const Product& product) {
                      library_.Run(algorithm, product, queue_.stream);
                      return cudaSuccess;
                    }));
    }
    if (best.way) latest_ = best.way;
    return best;
  }

  // Which matrices are gated is not known yet, so it is timed for all that may
  // be.
  float TimeGate(const Product& probe) {
    const Rows gated = probe.out.Columns(0, probe.out.cols / 2);
    if (!IsChunked(probe.out) || !IsChunked(gated)) return 0;
    return TimeInGraph(
        [&] { Check(LaunchGate(queue_, probe.out, {}, gated)); });
  }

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
  float Time(Product product, const Launcher& launch) {
    const auto run = [&] {
      product.weights = matrices_[turn_++ % matrices_.size()];
      Check(launch(product));
    };
    const double flops =
        2.0 * product.x.rows * product.x.cols * product.out.cols;
    return flops > kMaxShortFlops ? BestTrial(run) : TimeInGraph(run);
  }

  float TimeInGraph(const std::function<void()>& run) {
    const OwnedExecutable graph = CaptureStream(queue_.stream, failure_, [&] {
      for (int i = 0; i < kRepeats; ++i) run();
    });
    if (graph == nullptr) return kNever;
    return BestTrial(
               [&] { Check(cudaGraphLaunch(graph.get(), queue_.stream)); }) /
           kRepeats;
  }

  float BestTrial(const std::function<void()>& run) {
    std::vector<float> times;
    while (times.size() < kMaxTrials &&
           (times.empty() || times[1] > kClose * times[0])) {
      run();  // Keeps the card busy while the rest is queued.
      Check(cudaEventRecord(marks_[0].get(), queue_.stream));
      for (size_t i = 1; i < marks_.size(); ++i) {
        run();
        Check(cudaEventRecord(marks_[i].get(), queue_.stream));
      }
      Check(cudaEventSynchronize(marks_.back().get()));
      for (size_t i = 1; i < marks_.size(); ++i) {
        Check(cudaEventElapsedTime(&times.emplace_back(), marks_[i - 1].get(),
                                   marks_[i].get()));
      }
      std::ranges::sort(times);
    }
    return times[0];
  }

  const Queue& queue_;
  const CublasLt& library_;
  const std::span<const Rows> matrices_;
  Failure& failure_;
  std::array<OwnedEvent, 3> marks_;  // Around two trials.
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
  const int32_t unasked = library.splits() ? 0 : kStreamedRows;
  Choices choices = {{unasked, {}}};
  const size_t row_bytes = matrices.front().rows * SizeOf(out_dtype);
  for (const int32_t rows : kRowBuckets) {
    if (choices.rbegin()->first >= max_rows) break;
    if (rows > unasked && rows * row_bytes <= kMaxOutputBytes)
      choices[rows] = {};
  }
  if (choices.size() == 1) return choices;

  Tuner tuner(queue, library, matrices, failure);
  if (!tuner.Prepare(choices.rbegin()->first, out_dtype)) return choices;
  for (auto& [rows, choice] : choices | std::views::reverse) {
    if (rows > unasked && failure.ok()) choice = tuner.Choose(rows);
  }
  failure.Check(cudaStreamSynchronize(queue.stream), "checking products");
  return choices;
}

}  // namespace baton::kernels::cuda
