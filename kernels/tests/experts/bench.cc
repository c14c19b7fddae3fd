// Times a mixture-of-experts layer on GPU 0, at published sizes with random
// weights in each format and random routes, after checking a row against the
// ordinary products. It needs about 35 GB there.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/expert_ops.h"
#include "kernels/portable.h"
#include "kernels/tests/quantized/formats.h"
#include "kernels/tests/rig.h"
#include "kernels/tests/timing.h"

namespace baton::kernels::test {
namespace {

constexpr DType kType = DType::kBFloat16;
constexpr int kMaxRows = 8192;
// Calls in a graph. Each has other routes, which defeats the L2 cache.
constexpr int kCalls = 8;

struct Model {
  const char* name;
  ExpertShape shape;
  Routing routing;
};

constexpr Model kModels[] = {
    {"DeepSeek-V3",
     {kType, 256, 8, 7168, 2048},
     {Routing::Score::kSigmoid, nullptr, 8, 4, true, 2.5f}},
    {"Qwen3-30B-A3B", {kType, 128, 8, 2048, 768}, {.normalize = true}}};

constexpr Format kPlain = {"BF16", Encoding::kPlain};

// Uniform, with a deviation of `deviation`.
std::vector<uint16_t> RandomValues(size_t count, float deviation) {
  std::vector<uint16_t> values(count);
  for (size_t i = 0; i < count; ++i) {
    const auto bits = static_cast<int32_t>(Mix64(count + i * kGoldenGamma));
    values[i] = FloatToBFloat16(bits * 0x1p-31f * 1.732f * deviation);
  }
  return values;
}

ExpertShape WithEncoding(ExpertShape shape, Encoding encoding) {
  shape.encoding = encoding;
  return shape;
}

class LayerBench {
 public:
  LayerBench(const Model& model, const Format& format)
      : model_(model),
        format_(format),
        shape_(WithEncoding(model.shape, format.encoding)),
        values_(RandomValues(size_t{4} * shape_.hidden * shape_.intermediate,
                             1 / std::sqrt(shape_.hidden))),
        weights_(device_.experts().NewWeights(shape_)) {
    rig_.Sync();
    if (format.encoding != Encoding::kPlain) {
      Random random(1);
      const int spare = 8 * (shape_.experts + 1);
      wide_ = RandomWeights(format, shape_.intermediate + spare, shape_.hidden,
                            random);
      tall_ = RandomWeights(format, shape_.hidden + spare, shape_.intermediate,
                            random);
    }
    for (int i = 0; i < shape_.experts; ++i) weights_->Load(i, Expert(i));
    const HostMatrix router = {values_.data() + 1, kType, shape_.experts,
                               shape_.hidden};
    router_ = device_.LoadMatrix({&router, 1}, kType);
    device_.Prepare({.dtype = kType, .max_rows = kMaxRows, .max_seqs = 1});

    const size_t pairs = size_t{kMaxRows} * shape_.top_k;
    args_ = {
        .x = NewRows(kMaxRows, shape_.hidden),
        .routes = {rig_.Poisoned<int32_t>(pairs), rig_.Poisoned<float>(pairs)},
        .workspace = Allocate(ExpertWorkspaceBytes(shape_, kMaxRows)),
        .out = NewRows(kMaxRows, shape_.hidden)};
    logits_ = NewRows(kMaxRows, shape_.experts, DType::kFloat32);
    const auto x = RandomValues(size_t{kMaxRows} * shape_.hidden, 1);
    device_.Upload(x.data(), args_.x.data, x.size() * sizeof(x[0]));
    Route(args_);
  }

  // `plain_seconds` are by rows. The BF16 run, which comes first, sets them.
  void Run(std::map<int, double>& plain_seconds) {
    const double bandwidth = ReadBandwidth(rig_);
    std::printf("%s in %s on %s, %s, which reads at %.0f GB/s\n", model_.name,
                format_.name, device_.info().name.c_str(),
                device_.info().numerics.c_str(), bandwidth / 1e9);
    std::printf(
        "  rows  router us  experts us  weights GB/s  share  TFLOPS  x BF16\n");
    const std::vector<uint16_t> alone = FirstRow(1);
    Check(alone);
    const auto experts =
        rig_.Get(args_.routes.experts, kMaxRows * shape_.top_k);
    const double size = 3.0 * shape_.hidden * shape_.intermediate;
    for (const int rows : {1, 8, 64, 256, 1024, 2048, 4096, kMaxRows}) {
      if (FirstRow(rows) != alone) {
        throw std::runtime_error("a row changed in a batch of " +
                                 std::to_string(rows));
      }
      const int calls = rows <= 64 ? kCalls : 1;
      double bytes = 0;
      for (int i = 0; i < calls; ++i) {
        const auto first = experts.begin() + i * rows * shape_.top_k;
        bytes += std::set(first, first + rows * shape_.top_k).size() * 3.0 *
                 HeldBytes(Expert(0).gate, kType) / calls;
      }
      const double router =
          SecondsPerCall(rig_, kCalls, [&](int) { Route(Part(0, rows)); });
      const double mix = SecondsPerCall(rig_, calls, [&](int i) {
        device_.experts().MixExperts(*weights_, Part(i * rows, rows));
      });
      plain_seconds.try_emplace(rows, mix);
      std::printf("%6d %10.1f %11.1f %13.0f %5.0f%% %7.0f %7.2f\n", rows,
                  router * 1e6, mix * 1e6, bytes / mix / 1e9,
                  100 * bytes / mix / bandwidth,
                  2 * size * rows * shape_.top_k / mix / 1e12,
                  plain_seconds[rows] / mix);
    }
  }

 private:
  void* Allocate(size_t bytes) {
    void* data = buffers_.emplace_back(device_.Allocate(bytes)).get();
    if (data == nullptr) throw std::runtime_error("out of GPU memory");
    return data;
  }

  Rows NewRows(int rows, int cols, DType dtype = kType) {
    return {Allocate(SizeOf(dtype) * rows * cols), dtype, rows, cols, cols};
  }

  std::vector<uint16_t> FirstOfOut() {
    return rig_.Get(static_cast<uint16_t*>(args_.out.data), shape_.hidden);
  }

  // Each starts at another place in the same values.
  HostExpert Expert(int index) const {
    const int hidden = shape_.hidden;
    const int size = shape_.intermediate;
    if (shape_.encoding != Encoding::kPlain) {
      return {wide_.RowsIn({8 * index, size}),
              wide_.RowsIn({8 * index + 8, size}),
              tall_.RowsIn({8 * index, hidden})};
    }
    const uint16_t* first = values_.data() + index * 1001;
    return {{first, kType, size, hidden},
            {first + size * hidden, kType, size, hidden},
            {first + 2 * size * hidden, kType, hidden, size}};
  }

  MixArgs Part(int first, int rows) const {
    MixArgs part = args_;
    part.x = args_.x.First(rows);
    part.x.data = static_cast<uint16_t*>(args_.x.data) + first * args_.x.stride;
    part.routes.experts += first * shape_.top_k;
    part.routes.weights += first * shape_.top_k;
    part.out = args_.out.First(rows);
    return part;
  }

  void Route(const MixArgs& args) {
    const Rows logits = logits_.First(args.x.rows);
    device_.MatMul(args.x, *router_, nullptr, logits);
    device_.experts().Route(logits, nullptr, shape_.top_k, model_.routing,
                            args.routes);
  }

  std::vector<uint16_t> FirstRow(int rows) {
    Route(Part(0, rows));
    device_.experts().MixExperts(*weights_, Part(0, rows));
    return FirstOfOut();
  }

  void Check(const std::vector<uint16_t>& first_row) {
    const auto experts = rig_.Get(args_.routes.experts, shape_.top_k);
    const auto weights = rig_.Get(args_.routes.weights, shape_.top_k);
    const Rows both = NewRows(1, 2 * shape_.intermediate);
    const Rows gated = NewRows(1, shape_.intermediate);
    std::vector<float> sums(shape_.hidden);
    for (int i = 0; i < shape_.top_k; ++i) {
      const HostExpert expert = Expert(experts[i]);
      const HostMatrix parts[] = {expert.gate, expert.up};
      const auto gate_up = device_.LoadMatrix(parts, kType);
      const auto down = device_.LoadMatrix({&expert.down, 1}, kType);
      rig_.Sync();
      device_.GatedMatMul(args_.x.First(1), *gate_up, nullptr, both, gated, {});
      device_.MatMul(gated, *down, nullptr, args_.out.First(1));
      const auto terms = FirstOfOut();
      for (int col = 0; col < shape_.hidden; ++col) {
        sums[col] =
            std::fma(weights[i], BFloat16ToFloat(terms[col]), sums[col]);
      }
    }
    // Block-scaled products round their inputs in another way.
    const float largest = std::ranges::max(sums);
    const float slack =
        device_.info().numerics.ends_with("block-scaled") ? largest / 16 : 0;
    const auto agree = [&](uint16_t actual, float sum) {
      return std::abs(BFloat16ToFloat(actual) -
                      BFloat16ToFloat(FloatToBFloat16(sum))) <= slack;
    };
    if (!std::ranges::equal(first_row, sums, agree) || !(largest > 0.01f)) {
      throw std::runtime_error("the experts differ from the ordinary products");
    }
  }

  const Model& model_;
  const Format format_;
  const ExpertShape shape_;
  Rig rig_{{DeviceKind::kCuda, kType}};
  Device& device_ = rig_.device();
  const std::vector<uint16_t> values_;
  HostMatrix wide_;  // Quantised experts are cut from these two.
  HostMatrix tall_;
  const std::unique_ptr<ExpertWeights> weights_;
  std::unique_ptr<Matrix> router_;
  std::vector<Buffer> buffers_;
  MixArgs args_;
  Rows logits_;
};

}  // namespace
}  // namespace baton::kernels::test

int main() {
  namespace test = baton::kernels::test;
  try {
    for (const test::Model& model : test::kModels) {
      std::map<int, double> plain_seconds;
      for (const test::Format& format :
           {test::kPlain, test::kBlockFp8, test::kInt4, test::kNvFp4,
            test::kMxFp4}) {
        test::LayerBench(model, format).Run(plain_seconds);
      }
    }
  } catch (const std::exception& exception) {
    std::fprintf(stderr, "%s\n", exception.what());
    return 1;
  }
  return 0;
}
