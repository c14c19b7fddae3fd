#include "kernels/cuda/quantized/block_scaled_trial.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cuda/experts/mix.h"
#include "kernels/cuda/experts/weights.h"
#include "kernels/portable.h"

namespace baton::kernels::cuda {
namespace {

// These give ragged edges, more steps than stages, several items for a block,
// and both narrow and wide tiles.
constexpr int32_t kExperts = 8;
constexpr int32_t kHidden = 2592;
constexpr int32_t kIntermediate = 416;
constexpr int32_t kRows = 900;
constexpr int32_t kFewRows = 100;

// Of a row's norm. Rounding the inputs to two FP4 terms makes about 3%, and
// losing the second term six times that.
constexpr double kTolerance = 0.06;

using Values = std::vector<uint16_t>;  // In bfloat16.

class Trial {
 public:
  Trial(Backend& backend, Encoding encoding)
      : backend_(backend), shape_{DType::kBFloat16, kExperts,      1,
                                  kHidden,          kIntermediate, encoding} {}

  bool Passes() {
    if (!MakeInputs()) return false;
    CudaExpertWeights portable(shape_, /*block_scaled=*/false, backend_);
    CudaExpertWeights tried(shape_, /*block_scaled=*/true, backend_);
    for (int32_t i = 0; i < kExperts; ++i) {
      const HostExpert expert = {MakeWeights(kIntermediate, kHidden),
                                 MakeWeights(kIntermediate, kHidden),
                                 MakeWeights(kHidden, kIntermediate)};
      if (!portable.Load(i, expert) || !tried.Load(i, expert)) return false;
    }
    const Values expected = Mix(portable, kRows);
    const Values actual = Mix(tried, kRows);
    const Values few = Mix(tried, kFewRows);
    return backend_.failure.ok() && AreNear(actual, expected) &&
           std::equal(few.begin(), few.end(), actual.begin());
  }

 private:
  static bool AreNear(const Values& actual, const Values& expected) {
    for (size_t first = 0; first < actual.size(); first += kHidden) {
      double errors = 0;
      double squares = 0;
      for (size_t i = first; i < first + kHidden; ++i) {
        const double value = BFloat16ToFloat(expected[i]);
        const double error = BFloat16ToFloat(actual[i]) - value;
        errors += error * error;
        squares += value * value;
      }
      const bool near = errors < kTolerance * kTolerance * squares;
      if (!near) return false;  // As it is for a NaN, or a row of zeros.
    }
    return true;
  }

  uint64_t Next() { return Mix64(++count_ * kGoldenGamma); }

  // Neighbouring scales differ by up to 8 times, so that a misplaced one shows.
  HostMatrix MakeWeights(int32_t rows, int32_t cols) {
    const bool fp8 = shape_.encoding == Encoding::kFp8;
    const bool e4m3 = shape_.encoding == Encoding::kNvFp4;
    HostMatrix matrix = {
        .rows = rows, .cols = cols, .encoding = shape_.encoding};
    Scales& scales = matrix.scales;
    scales = {.type = e4m3 ? ScaleType::kFp8 : ScaleType::kExponent,
              .block_rows = fp8 ? 8 : 1,
              .block_cols = fp8    ? kFp8Block
                            : e4m3 ? 16
                                   : 32,
              .global = 0.1f / std::sqrt(static_cast<float>(cols))};
    scales.stride = CeilDiv(cols, scales.block_cols);
    const size_t code_bytes = matrix.stride_bytes() * rows;
    const auto bytes = std::make_shared<std::vector<uint8_t>>(
        code_bytes + static_cast<size_t>(rows) * scales.stride);
    // FP8 codes are below 2, and scales from 1 to 15.
    const auto table = bytes->begin() + static_cast<ptrdiff_t>(code_bytes);
    std::generate(bytes->begin(), table,
                  [&] { return Next() & (fp8 ? 0xbf : 0xff); });
    std::generate(table, bytes->end(),
                  [&] { return e4m3 ? 0x38 + Next() % 32 : 127 + Next() % 4; });
    matrix.owner = bytes;
    matrix.data = bytes->data();
    scales.data = &*table;
    return matrix;
  }

  bool MakeInputs() {
    Values x(size_t{kRows} * kHidden);
    for (size_t i = 0; i < x.size(); ++i) {
      const auto size =
          static_cast<int>(Mix64(i / 16) % 4 + Mix64(i / 128) % 2);
      const auto value = static_cast<float>(static_cast<int32_t>(Next()));
      x[i] = FloatToBFloat16(std::ldexp(value, size - 33));
    }
    std::vector<int32_t> experts(kRows);
    for (int32_t& expert : experts) {
      // The lower numbers are popular, so that tiles have many widths.
      const uint64_t bits = Next();
      expert = static_cast<int32_t>(
          std::min(bits % kExperts, (bits >> 32) % kExperts));
    }
    x_ = Copied(x);
    experts_ = Copied(experts);
    ones_ = Copied(std::vector<float>(kRows, 1));
    out_ = Copied(x);
    workspace_ =
        Copied(std::vector<uint8_t>(ExpertWorkspaceBytes(shape_, kRows)));
    return backend_.failure.ok();
  }

  template <typename T>
  Buffer Copied(const std::vector<T>& values) {
    const size_t bytes = values.size() * sizeof(T);
    Buffer buffer = AllocateOnDevice(bytes);
    Check(buffer == nullptr ? cudaErrorMemoryAllocation
                            : Copy(values.data(), buffer.get(), bytes));
    return buffer;
  }

  cudaError_t Copy(const void* from, void* to, size_t bytes) const {
    const cudaError_t status = cudaMemcpyAsync(
        to, from, bytes, cudaMemcpyDefault, backend_.queue.stream);
    return status == cudaSuccess ? cudaStreamSynchronize(backend_.queue.stream)
                                 : status;
  }

  bool Check(cudaError_t status) {
    return backend_.failure.Check(
        status,
        "trying block-scaled products, which BATON_BLOCK_SCALED=0 turns off");
  }

  Values Mix(const CudaExpertWeights& weights, int32_t rows) {
    const MixArgs args = {
        .x = {x_.get(), DType::kBFloat16, rows, kHidden, kHidden},
        .routes = {static_cast<int32_t*>(experts_.get()),
                   static_cast<float*>(ones_.get())},
        .workspace = workspace_.get(),
        .out = {out_.get(), DType::kBFloat16, rows, kHidden, kHidden}};
    Values out(static_cast<size_t>(rows) * kHidden);
    // Or a kernel that wrote nothing would pass on the last one's results.
    if (Check(cudaMemsetAsync(args.workspace, 0xff,
                              ExpertWorkspaceBytes(shape_, kRows),
                              backend_.queue.stream)) &&
        Check(QueueMix(backend_.queue, weights, args))) {
      Check(Copy(out_.get(), out.data(), out.size() * sizeof(out[0])));
    }
    return out;
  }

  Backend& backend_;
  const ExpertShape shape_;
  uint64_t count_ = 0;
  Buffer x_;
  Buffer experts_;
  Buffer ones_;
  Buffer out_;
  Buffer workspace_;
};

}  // namespace

bool TryBlockScaled(Backend& backend, Encoding encoding) {
  const char* setting = std::getenv("BATON_BLOCK_SCALED");
  if (encoding == Encoding::kPlain || encoding == Encoding::kInt4 ||
      (setting != nullptr && std::string_view(setting) == "0") ||
      !HasBlockScaledProduct()) {
    return false;
  }
  const bool passed = Trial(backend, encoding).Passes();
  backend.info.numerics += encoding == Encoding::kFp8     ? " fp8:"
                           : encoding == Encoding::kNvFp4 ? " nvfp4:"
                                                          : " mxfp4:";
  backend.info.numerics +=
      passed ? "block-scaled" : "portable-after-failed-trial";
  return passed;
}

}  // namespace baton::kernels::cuda
