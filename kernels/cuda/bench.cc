// Times whole steps and single ops at the shape of Qwen3-8B on GPU 0, in BF16
// and then in FP8. It needs about 30 GB there, and checks nothing.
//
//   baton-kernel-bench [--any-order] [KIND:SEQUENCES:CACHED:ROWS]...
//
// With jobs it times only those, in BF16. KIND is "step" or "attention".
// --any-order gives up row invariance in products, to show what it costs.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <functional>
#include <map>
#include <numeric>
#include <regex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/synthetic_model.h"
#include "kernels/device.h"

namespace baton::kernels::cuda {
namespace {

constexpr ModelShape kShape = {.pages = 4096};
constexpr double kKvBytesPerKey = 4.0 * kShape.kv_heads * kShape.head_dim;

struct Cost {
  double bytes = 0;
  double flops = 0;
};

double Seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

Cost ProductCost(const Matrix& weights, int rows, bool fp8) {
  const double size = static_cast<double>(weights.rows()) * weights.cols();
  return {(fp8 ? 1 : 2) * size, 2 * size * rows};
}

Cost AttentionCost(int seqs, Chunk chunk) {
  const double keys_per_row = chunk.cached + (chunk.rows + 1) / 2.0;
  return {
      seqs * (chunk.cached + chunk.rows) * kKvBytesPerKey,
      4 * keys_per_row * seqs * chunk.rows * kShape.q_heads * kShape.head_dim};
}

std::string Describe(int seqs, Chunk chunk) {
  return std::to_string(seqs) + " x " + std::to_string(chunk.rows) +
         " rows after " + std::to_string(chunk.cached);
}

class Bench {
 public:
  // `plain_seconds` are by name. A BF16 model sets them, and an FP8 one is
  // compared with them.
  Bench(Device& device, SyntheticModel& model,
        std::map<std::string, double>& plain_seconds)
      : device_(device), model_(model), plain_seconds_(plain_seconds) {}

  void StepsAndProducts() {
    for (const int seqs : {1, 4, 8, 16, 32, 64, 128, 256}) {
      Step(seqs, {.cached = 384});
    }
    Step(1, {.cached = 32000});
    for (const int rows : {128, 512, 4096}) Step(1, {.rows = rows});
    for (const int rows : {1, 16, 64, 256, 4096}) Products(rows);
  }

  // Decode steps run as graphs, and others eagerly.
  void Step(int seqs, Chunk chunk) {
    model_.SetStep(std::vector(seqs, chunk));
    const auto step = [&] {
      model_.Forward();
      model_.Sample();
    };
    const auto graph = chunk.rows == 1 ? device_.Capture(step) : nullptr;
    const double seconds = Median([&] {
      model_.Rewind();
      graph != nullptr ? graph->Launch() : step();
    });

    Cost cost = ProductCost(model_.head(), seqs, /*fp8=*/false);
    const int rows = seqs * chunk.rows;
    for (const SyntheticModel::Layer& layer : model_.layers()) {
      for (const Cost& part :
           {ProductCost(*layer.qkv, rows, fp8_),
            ProductCost(*layer.output, rows, fp8_),
            ProductCost(*layer.gate_up, rows, fp8_),
            ProductCost(*layer.down, rows, fp8_), AttentionCost(seqs, chunk)}) {
        cost = {cost.bytes + part.bytes, cost.flops + part.flops};
      }
    }
    Report("step " + Describe(seqs, chunk), seconds, cost);
  }

  // Decoding rows are also rotated and stored, since one kernel does it all.
  void Attention(int seqs, Chunk chunk) {
    Begin(seqs, chunk, {});
    Report("attention " + Describe(seqs, chunk),
           ForEachLayer([&](const auto& layer) {
             chunk.rows == 1 ? model_.Attend(layer) : model_.AttendAgain(layer);
           }),
           AttentionCost(seqs, chunk));
  }

  void Products(int rows) {
    using Layer = SyntheticModel::Layer;
    const Buffer out = device_.Allocate(size_t{4} * rows * kShape.intermediate);
    for (const auto member :
         {&Layer::qkv, &Layer::output, &Layer::gate_up, &Layer::down}) {
      const Matrix& first = *(model_.layers().front().*member);
      const double seconds = ForEachLayer([&](const Layer& layer) {
        // The cache serves as inputs that are not all zero.
        device_.MatMul(
            {layer.cache.data, DType::kBFloat16, rows, first.cols(),
             first.cols()},
            *(layer.*member), nullptr,
            {out.get(), DType::kBFloat16, rows, first.rows(), first.rows()});
      });
      Report("matmul " + std::to_string(rows) + " x " +
                 std::to_string(first.rows()) + " x " +
                 std::to_string(first.cols()),
             seconds, ProductCost(first, rows, fp8_));
    }
  }

  void Sample(const std::string& name, int seqs, const SampleParams& params) {
    Begin(seqs, {.cached = 200}, params);
    Report("sample " + std::to_string(seqs) + " " + name,
           ForEachLayer([&](const auto&) { model_.Sample(); }),
           {4.0 * seqs * kShape.vocab_size});
  }

  void Checksum(int count) {
    std::vector<int32_t> pages(count);
    std::iota(pages.begin(), pages.end(), 0);
    std::vector<uint64_t> sums(count);
    const double seconds = Median([&] {
      device_.ChecksumPages(
          {model_.pool(), model_.page_bytes(), model_.page_bytes(), pages},
          sums);
    });
    Report("checksum " + std::to_string(count) + " pages", seconds,
           {static_cast<double>(model_.page_bytes()) * count});
  }

 private:
  void Report(const std::string& name, double seconds, const Cost& cost) {
    std::printf("%-34s %10.1f us %6.0f GB/s %5.0f TFLOPS", name.c_str(),
                seconds * 1e6, cost.bytes / seconds / 1e9,
                cost.flops / seconds / 1e12);
    if (fp8_) {
      std::printf(" %5.2f x BF16", plain_seconds_[name] / seconds);
    } else {
      plain_seconds_[name] = seconds;
    }
    std::printf("\n");
  }

  // Leaves a step's activations and logits behind.
  void Begin(int seqs, Chunk chunk, const SampleParams& params) {
    model_.SetStep(std::vector(seqs, chunk), params);
    model_.Forward();
  }

  // Of three rounds, each of which takes about 30 ms or one call.
  double Median(const std::function<void()>& work) {
    const auto time = [&](int repeats) {
      model_.Finish();
      return Seconds([&] {
               for (int i = 0; i < repeats; ++i) work();
               model_.Finish();
             }) /
             repeats;
    };
    const int repeats = 1 + static_cast<int>(0.03 / time(1));
    std::vector<double> times = {time(repeats), time(repeats), time(repeats)};
    std::ranges::sort(times);
    return times[1];
  }

  // Seconds for one layer. Going through them all defeats the L2 cache.
  double ForEachLayer(
      const std::function<void(const SyntheticModel::Layer&)>& op) {
    const auto graph =
        device_.Capture([&] { std::ranges::for_each(model_.layers(), op); });
    model_.Finish();
    return Median([&] { graph->Launch(); }) / kShape.layers;
  }

  Device& device_;
  SyntheticModel& model_;
  const bool fp8_ = model_.shape().fp8;
  std::map<std::string, double>& plain_seconds_;
};

std::unique_ptr<SyntheticModel> LoadModel(Device& device,
                                          const ModelShape& shape) {
  std::unique_ptr<SyntheticModel> model;
  const double load =
      Seconds([&] { model = std::make_unique<SyntheticModel>(device, shape); });
  const double prepare = Seconds([&] { model->Prepare(); });
  std::printf("%s on %s: loaded in %.1f s, prepared in %.1f s\n",
              shape.fp8 ? "FP8" : "BF16", device.info().name.c_str(), load,
              prepare);
  return model;
}

void RunOtherOps(Bench& bench) {
  for (const auto& [seqs, chunk] :
       std::vector<std::pair<int, Chunk>>{{1, {384, 1}},
                                          {1, {32000, 1}},
                                          {64, {1000, 1}},
                                          {256, {250, 1}},
                                          {1, {8000, 64}},
                                          {1, {0, 4096}},
                                          {1, {0, 8192}}}) {
    bench.Attention(seqs, chunk);
  }
  for (const int seqs : {1, 256}) {
    bench.Sample("greedy", seqs, {});
    bench.Sample("temperature", seqs, {.temperature = 1});
    bench.Sample("top-p", seqs, {.temperature = 0.6f, .top_p = 0.9f});
    bench.Sample("top-k, top-p", seqs,
                 {.temperature = 0.6f, .top_k = 20, .top_p = 0.9f});
    bench.Sample("penalty, logprobs", seqs,
                 {.repetition_penalty = 1.1f, .top_logprobs = 20});
  }
  for (const int pages : {16, 256}) bench.Checksum(pages);
}

void RunAll(Device& device, ModelShape shape) {
  std::map<std::string, double> plain_seconds;
  for (const bool fp8 : {false, true}) {
    shape.fp8 = fp8;
    const auto model = LoadModel(device, shape);
    Bench bench(device, *model, plain_seconds);
    bench.StepsAndProducts();
    if (!fp8) RunOtherOps(bench);
  }
}

struct Job {
  bool whole_step = false;
  int seqs = 0;
  Chunk chunk;
};

Job ParseJob(const std::string& text) {
  static const std::regex form(
      R"((step|attention):(\d{1,4}):(\d{1,6}):(\d{1,5}))");
  if (std::smatch parts; std::regex_match(text, parts, form)) {
    const Job job = {parts[1] == "step",
                     std::stoi(parts[2]),
                     {std::stoi(parts[3]), std::stoi(parts[4])}};
    const int rows = job.seqs * job.chunk.rows;
    if (rows > 0 && rows <= kShape.max_rows && job.seqs <= kShape.max_seqs &&
        job.chunk.cached + job.chunk.rows <= kShape.max_context) {
      return job;
    }
  }
  throw std::invalid_argument(
      text +
      " is not step:SEQUENCES:CACHED:ROWS or attention:..., or is too large");
}

void RunJobs(Device& device, ModelShape shape, const std::vector<Job>& jobs) {
  // Sequences that shared pages would find each other's in L2.
  shape.pages = 0;
  for (const auto& [whole_step, seqs, chunk] : jobs) {
    const int each = (chunk.cached + chunk.rows - 1) / shape.page_size + 1;
    shape.pages = std::max(shape.pages, seqs * each);
  }
  std::map<std::string, double> plain_seconds;
  const auto model = LoadModel(device, shape);
  Bench bench(device, *model, plain_seconds);
  for (const auto& [whole_step, seqs, chunk] : jobs) {
    whole_step ? bench.Step(seqs, chunk) : bench.Attention(seqs, chunk);
  }
}

void Run(const std::vector<std::string>& arguments) {
  ModelShape shape = kShape;
  std::vector<Job> jobs;
  for (const std::string& argument : arguments) {
    if (argument == "--any-order") {
      shape.row_invariant = false;
    } else {
      jobs.push_back(ParseJob(argument));
    }
  }
  std::string error;
  const auto device = OpenCudaDevice(0, error);
  if (device == nullptr) throw std::runtime_error(error);
  jobs.empty() ? RunAll(*device, shape) : RunJobs(*device, shape, jobs);
}

}  // namespace
}  // namespace baton::kernels::cuda

int main(int argc, char** argv) {
  try {
    baton::kernels::cuda::Run({argv + 1, argv + argc});
  } catch (const std::exception& exception) {
    std::fprintf(stderr, "%s\n", exception.what());
    return 1;
  }
  return 0;
}
