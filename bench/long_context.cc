// Runs a model's layers with random weights on a prompt of --max-context
// tokens, and prints how step time and memory grow. --model needs only a
// config.json; long_context.py supplies a few layers of each sparse model at
// full width.
//
// It fails unless each decode step gives finite values, and the same bits as
// that position gave in the prompt.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "common/flags.h"
#include "common/status.h"
#include "engine/footprint.h"
#include "engine/model/decoder.h"
#include "engine/model/workload.h"
#include "engine/plan.h"

namespace baton {
namespace {

using kernels::DType;
using kernels::HostMatrix;
using kernels::Rows;

constexpr int32_t kSeqs = 16;  // In the larger decode step.
constexpr int kRepeats = 9;
constexpr double kMebibyte = 1 << 20;

// Each matrix is a window, at a place of its own, on one array of noise.
class RandomLoader final : public ModelLoader {
 public:
  using ModelLoader::ModelLoader;

 private:
  static constexpr int64_t kNoise = int64_t{160} << 20;
  static constexpr int64_t kPeriod = 4'194'301;  // A prime, so rows differ.

  absl::StatusOr<HostMatrix> Find(const std::string& name,
                                  const std::vector<int64_t>& shape) override {
    const auto cols = static_cast<int32_t>(shape.back());
    const int64_t size = shape.size() == 1 ? cols : shape.front() * cols;
    if (size > kNoise)
      return InvalidArgument("{} is too large to make up", name);
    if (shape.size() == 1 && name.ends_with(".weight")) {
      ones_.resize(std::max<size_t>(ones_.size(), cols), 1);
      return HostMatrix{ones_.data(), DType::kFloat32, 1, cols};
    }
    if (noise_.empty()) MakeNoise();
    return HostMatrix{&noise_[random_() % (kNoise - size + 1)],
                      DType::kBFloat16, static_cast<int32_t>(size / cols),
                      cols};
  }

  void MakeNoise() {
    std::normal_distribution<float> normal(0, 0.015f);
    noise_.resize(kNoise);
    for (int64_t i = 0; i < kNoise; ++i) {
      noise_[i] = i < kPeriod ? kernels::FloatToBFloat16(normal(random_))
                              : noise_[i - kPeriod];
    }
  }

  std::mt19937_64 random_{1};
  std::vector<uint16_t> noise_;
  std::vector<float> ones_;
};

// kSeqs sequences of random tokens, with a pool laid out as `plan` says.
class Run {
 public:
  Run(const Plan& plan, kernels::Device& device, Decoder& decoder)
      : plan_(plan),
        device_(device),
        decoder_(decoder),
        arena_(device),
        pages_(plan.layout.PagesFor(plan.max_context)) {
    std::mt19937 random(2);
    std::vector<int32_t> tokens(size_t{kSeqs} * plan.max_context);
    for (int32_t& token : tokens)
      token = static_cast<int32_t>(random() % plan.config.vocab_size);
    batch_ = {
        .table = {.tokens = Constant(tokens),
                  .tokens_stride = plan.max_context,
                  .pages = Constant(Ascending(kSeqs * pages_)),
                  .pages_stride = pages_,
                  .lengths = arena_.Array<int32_t>(kSeqs)},
        .seats = Constant(Ascending(kSeqs)),
        .row_seats = arena_.Array<int32_t>(plan.chunk_tokens + kSeqs),
        .row_positions = arena_.Array<int32_t>(plan.chunk_tokens + kSeqs)};
    chunk_starts_ = Constant({0, plan.chunk_tokens});
    decode_starts_ = Constant(Ascending(kSeqs + 1));
    row_ = arena_.HostArray<std::byte>(SizeOf(plan.dtype) *
                                       plan.config.hidden_size);
    pool_ = arena_.Array<std::byte>(plan.layout.page_bytes * pages_ * kSeqs);
    CacheBinder binder(plan.layout, pool_);
    decoder.AttachCache(binder);
  }

  // `weights` is the device memory in use that is neither cache nor workspace.
  absl::Status Print(size_t weights) {
    BATON_RETURN_IF_ERROR(arena_.status());
    Prefill(0);  // Loads the kernels.
    std::map<int32_t, Point> points;
    for (int32_t length = 0, next = 2 * plan_.chunk_tokens;
         length < plan_.max_context;) {
      const double ms = Prefill(length);
      length += plan_.chunk_tokens;
      if (length < next && length < plan_.max_context) continue;
      const kernels::MemoryInfo memory = device_.memory();
      points[length] = {ms, ReadRow(plan_.chunk_tokens - 1),
                        static_cast<double>(memory.total - memory.free) -
                            static_cast<double>(weights + arena_.bytes())};
      next *= 2;
    }
    SharePrompt();

    std::printf("%8s %9s %9s %10s %10s %12s %11s\n", "context", "chunk ms",
                "1 seq ms", "16 seqs ms", "cache MiB", "planned MiB",
                "in use MiB");
    for (const auto& [length, point] : points) {
      double ms[2];
      for (const int32_t seqs : {1, kSeqs}) {
        ms[seqs > 1] = Decode(seqs, length - 1);
        BATON_RETURN_IF_ERROR(Check(point.last_row, length));
      }
      const Footprint planned = MeasureFootprint(
          plan_, {.rows = plan_.chunk_tokens + kSeqs, .positions = length});
      std::printf("%8d %9.1f %9.3f %10.3f %10.0f %12.0f %11.0f\n", length,
                  point.chunk_ms, ms[0], ms[1],
                  static_cast<double>(length * plan_.layout.bytes_per_token()) /
                      kMebibyte,
                  static_cast<double>(planned.working_bytes) / kMebibyte,
                  point.bytes_in_use / kMebibyte);
    }
    return absl::OkStatus();
  }

 private:
  struct Point {
    double chunk_ms = 0;
    std::vector<float> last_row;
    double bytes_in_use = 0;
  };

  static std::vector<int32_t> Ascending(int32_t count, int32_t first = 0) {
    std::vector<int32_t> values(count);
    std::iota(values.begin(), values.end(), first);
    return values;
  }

  int32_t* Constant(const std::vector<int32_t>& values) {
    auto* data = arena_.Array<int32_t>(values.size());
    if (data != nullptr)
      device_.Upload(values.data(), data, values.size() * sizeof(int32_t));
    return data;
  }

  void Wait() { device_.Record()->Wait(std::chrono::minutes(10)); }

  void Forward() {
    device_.BeginStep(batch_);
    hidden_ = decoder_.Forward(device_, batch_, [](int32_t, Rows) {});
  }

  double Milliseconds(int32_t cached, const std::function<void()>& step) {
    const std::vector<int32_t> lengths(kSeqs, cached);
    device_.Upload(lengths.data(), batch_.table.lengths,
                   kSeqs * sizeof(int32_t));
    Wait();
    const auto start = std::chrono::steady_clock::now();
    step();
    Wait();
    return std::chrono::duration<double, std::milli>(
               std::chrono::steady_clock::now() - start)
        .count();
  }

  double Prefill(int32_t cached) {
    batch_.num_seqs = 1;
    batch_.num_rows = batch_.max_seq_rows = plan_.chunk_tokens;
    batch_.max_seq_length = cached + plan_.chunk_tokens;
    batch_.row_starts = chunk_starts_;
    return Milliseconds(cached, [&] { Forward(); });
  }

  // The median, as one graph that serves any length.
  double Decode(int32_t seqs, int32_t cached) {
    batch_.num_seqs = batch_.num_rows = seqs;
    batch_.max_seq_rows = 1;
    batch_.max_seq_length = plan_.max_context;
    batch_.row_starts = decode_starts_;
    const auto graph = device_.Capture([&] { Forward(); });
    if (!graph) return 0;
    std::vector<double> times(kRepeats);
    for (double& time : times)
      time = Milliseconds(cached, [&] { graph->Launch(); });
    std::ranges::sort(times);
    return times[kRepeats / 2];
  }

  // Gives the other sequences their own copies of the first's pages.
  void SharePrompt() {
    const auto bytes = static_cast<size_t>(plan_.layout.page_bytes);
    for (int32_t seq = 1; seq < kSeqs; ++seq) {
      device_.CopyPages({pool_, bytes, bytes, Ascending(pages_)},
                        {pool_, bytes, bytes, Ascending(pages_, seq * pages_)});
    }
  }

  std::vector<float> ReadRow(int32_t row) {
    const size_t element = SizeOf(hidden_.dtype);
    device_.Download(
        static_cast<std::byte*>(hidden_.data) + row * hidden_.stride * element,
        row_, hidden_.cols * element);
    Wait();
    std::vector<float> values(hidden_.cols);
    kernels::Convert(row_, hidden_.dtype, values.data(), DType::kFloat32,
                     values.size());
    return values;
  }

  absl::Status Check(const std::vector<float>& expected, int32_t length) {
    const std::vector<float> row = ReadRow(0);
    if (const std::string error = device_.error(); !error.empty())
      return Internal("{}", error);
    const float squares =
        std::inner_product(row.begin(), row.end(), row.begin(), 0.0f);
    if (row == expected && std::isnormal(squares)) return absl::OkStatus();
    return Internal(
        "at {} tokens, a decode step of {} {} the prompt's row, and its "
        "squares sum to {}",
        length, batch_.num_seqs, row == expected ? "equals" : "differs from",
        squares);
  }

  const Plan& plan_;
  kernels::Device& device_;
  const Decoder& decoder_;
  DeviceArena arena_;
  const int32_t pages_;  // Of each sequence.
  kernels::Batch batch_;
  const int32_t* chunk_starts_;
  const int32_t* decode_starts_;
  std::byte* row_;
  std::byte* pool_;
  Rows hidden_;
};

absl::Status Benchmark(const std::string& model, EngineOptions options,
                       const std::vector<std::string>& kv_dtypes) {
  BATON_ASSIGN_OR_RETURN(const kernels::DeviceKind kind,
                         ChooseDevice(options, kernels::CountCudaDevices()));
  BATON_ASSIGN_OR_RETURN(Plan plan, MakeCachePlan(model, options, kind));
  if (plan.max_context % plan.chunk_tokens != 0) {
    return InvalidArgument(
        "--max-context must be a multiple of --chunk-tokens, {}",
        plan.chunk_tokens);
  }
  std::string error;
  const std::unique_ptr<kernels::Device> device =
      kind == kernels::DeviceKind::kCpu
          ? kernels::OpenCpuDevice(options.threads)
          : kernels::OpenCudaDevice(0, error);
  if (!device) return Unavailable("{}", error);
  const kernels::MemoryInfo idle = device->memory();

  kernels::Workload workload{.dtype = plan.dtype,
                             .max_rows = plan.chunk_tokens + kSeqs,
                             .max_seqs = kSeqs,
                             .vocab_size = plan.config.vocab_size};
  AddToWorkload(plan.config, plan.shard, workload);
  const Checkpoint empty;
  DeviceArena arena(*device);
  RandomLoader loader(
      empty, plan.dtype,
      {.rows = workload.max_rows, .seqs = kSeqs, .positions = plan.max_context},
      &arena);
  Decoder decoder(plan.config, loader);
  BATON_RETURN_IF_ERROR(loader.Finish({}));
  if (!device->Prepare(workload)) return Internal("{}", device->error());

  for (const std::string& kv_dtype : kv_dtypes) {
    options.kv_dtype = kv_dtype;
    BATON_ASSIGN_OR_RETURN(plan, MakeCachePlan(model, options, kind));
    std::printf("%s, %d layers, %.0f MiB of weights, cache in %s, on %s\n",
                plan.config.model_type.c_str(), plan.config.layers,
                static_cast<double>(loader.weight_bytes()) / kMebibyte,
                std::string(NameOf(plan.quantization, plan.dtype)).c_str(),
                device->info().name.c_str());
    BATON_RETURN_IF_ERROR(
        Run(plan, *device, decoder)
            .Print(idle.total - idle.free + loader.weight_bytes()));
  }
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  std::string model;
  EngineOptions options{.max_context = 128 << 10};
  std::vector<std::string> kv_dtypes;
  Flags flags(
      "long_context_bench",
      "Times a model's layers, with random weights, as the context grows");
  flags.AddRequired("--model", model, "A folder with a config.json");
  flags.AddList("--kv-dtypes", kv_dtypes,
                "Several values of --kv-dtype, to run in turn");
  AddEngineFlags(flags, options);
  if (const std::optional<int> code = flags.Parse(argc, argv)) return *code;
  if (kv_dtypes.empty()) kv_dtypes = {options.kv_dtype};
  const absl::Status status = Benchmark(model, options, kv_dtypes);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) { return baton::Main(argc, argv); }
