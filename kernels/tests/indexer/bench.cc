// Times the indexer at the published dimensions on GPU 0, after checking a row
// of each case against the reference. It needs about 10 GB there.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <vector>

#include "kernels/tests/indexer/layer.h"
#include "kernels/tests/timing.h"

namespace baton::kernels::test {
namespace {

constexpr int kSeqs = 64;
constexpr int32_t kContext = 32768;
constexpr int32_t kLongContext = 131072;  // Of sequence 0.

// The median of five runs, after one to warm up.
double MedianSeconds(const std::function<void()>& run) {
  std::vector<std::chrono::duration<double>> times(6);
  for (auto& time : times) {
    const auto start = std::chrono::steady_clock::now();
    run();
    time = std::chrono::steady_clock::now() - start;
  }
  std::sort(times.begin() + 1, times.end());
  return times[3].count();
}

struct Case {
  int seqs;
  int32_t rows;  // Of each.
  int32_t length;
};

class Bench {
 public:
  Bench(Rig& rig, const IndexerShape& shape, int32_t page_size,
        double bandwidth)
      : rig_(rig),
        scope_(rig),
        bandwidth_(bandwidth),
        layer_(rig, shape, Lengths(), page_size),
        caches_{layer_.FillSpareLayer(), layer_.cache()} {
    layer_.Fill();
    keys_ = layer_.StoredKeys(0);
    std::printf("\n%s, pages of %d\n", NameOf(shape).c_str(), page_size);
    std::printf(
        "seqs rows context | logits us  of bandwidth  TFLOPS | top-k us | "
        "Select us\n");
  }

  // The launches are sized for the long context, as a server's graphs are.
  void Run(const Case& test) {
    const Rig::Scope scope(rig_);
    const IndexerShape& shape = layer_.shape();
    std::vector<IndexerPart> parts(test.seqs);
    for (int seq = 0; seq < test.seqs; ++seq) {
      parts[seq] = {seq, test.length - test.rows, test.rows};
    }
    IndexerStep step = layer_.Begin(parts);
    Batch& batch = step.batch;
    batch.max_seq_length = kLongContext;
    const size_t bytes =
        IndexWorkspaceBytes(shape, batch.num_rows, kLongContext);
    const Buffer memory = rig_.device().Allocate(bytes);
    if (memory == nullptr) throw std::runtime_error("out of GPU memory");
    const IndexWorkspace workspace = {memory.get(), bytes};
    const IndexSlice slice = FirstIndexSlice(batch, shape, workspace);
    auto* selection =
        rig_.Poisoned<int32_t>(size_t{1} * batch.num_rows * shape.top_k);

    IndexerOps& ops = rig_.device().indexer();
    const auto select = [&](const IndexCache& cache) {
      ops.Select(batch, shape, step.queries, cache, workspace, selection);
    };
    select(layer_.cache());
    if (test.length > shape.top_k) Check(step, slice, selection);

    const int repeats = batch.num_rows > 256 ? 2 : 40;
    const double logits = Time(repeats, [&](const IndexCache& cache) {
      ops.Logits(batch, shape, cache, slice);
    });
    const double top_k = Time(repeats, [&](const IndexCache&) {
      ops.TopK(batch, shape.top_k, slice, selection);
    });
    const double keys =
        test.length > shape.top_k ? 1.0 * test.seqs * test.length : 0;
    const double keys_per_row = keys - test.seqs * (test.rows - 1) / 2.0;
    std::printf(
        "%4d %4d %7d | %9.1f %12.1f%% %7.0f | %8.1f | %9.1f\n", test.seqs,
        test.rows, test.length, logits * 1e6,
        100 * keys * IndexBytesPerToken(shape) / logits / bandwidth_,
        2e-12 * keys_per_row * test.rows * shape.heads * shape.dim / logits,
        top_k * 1e6, Time(repeats, select) * 1e6);
    std::fflush(stdout);
  }

 private:
  static std::vector<int32_t> Lengths() {
    std::vector<int32_t> lengths(kSeqs, kContext);
    lengths[0] = kLongContext;
    return lengths;
  }

  // Row 0. Every case fits one slice, so its logits are still there.
  void Check(const IndexerStep& step, const IndexSlice& slice,
             const int32_t* selection) {
    const int32_t count = step.rows[0].position + 1;
    const int32_t top_k = layer_.shape().top_k;
    const std::string difference = layer_.LogitsDifference(
        slice, 0, keys_.RowRange(0, std::min(count, 8192)));
    if (!difference.empty()) throw std::runtime_error("logits: " + difference);
    if (rig_.Get(selection, top_k) !=
        reference::TopK(layer_.Logits(slice, 0, count).values, 0, top_k)) {
      throw std::runtime_error("a wrong selection");
    }
  }

  // Seconds for one call, in a graph that alternates between the two caches.
  double Time(int repeats, const std::function<void(const IndexCache&)>& op) {
    const auto graph = rig_.device().Capture([&] {
      for (int i = 0; i < repeats; ++i) op(caches_[i % 2]);
    });
    rig_.Sync();
    return MedianSeconds([&] {
             graph->Launch();
             rig_.Sync();
           }) /
           repeats;
  }

  Rig& rig_;
  Rig::Scope scope_;
  double bandwidth_;
  IndexerLayer layer_;
  IndexCache caches_[2];
  Tensor keys_;  // Of sequence 0.
};

void Run() {
  Rig rig({DeviceKind::kCuda, DType::kBFloat16});
  const double bandwidth = ReadBandwidth(rig);
  std::printf("%s reads %.0f GB/s\n", rig.device().info().name.c_str(),
              bandwidth / 1e9);

  struct Setting {
    int32_t heads;
    Quantization format;
    int32_t page_size;
  };
  for (const auto [heads, format, page_size] :
       {Setting{64, Quantization::kFp8, 64},
        Setting{64, Quantization::kFp8, 16},
        Setting{32, Quantization::kFp8, 64},
        Setting{64, Quantization::kNone, 64}}) {
    Bench bench(rig, {heads, 128, 64, heads == 32, 2048, rig.dtype(), format},
                page_size, bandwidth);
    for (const Case& test : std::vector<Case>{{kSeqs, 1, kContext},
                                              {kSeqs, 2, kContext},
                                              {kSeqs, 4, kContext},
                                              {kSeqs, 1, 1024},
                                              {kSeqs, 1, 4096},
                                              {1, 1, 8192},
                                              {1, 1, kLongContext},
                                              {1, 480, 8192},
                                              {1, 480, kLongContext}}) {
      bench.Run(test);
    }
  }
}

}  // namespace
}  // namespace baton::kernels::test

int main() {
  try {
    baton::kernels::test::Run();
  } catch (const std::exception& exception) {
    std::fprintf(stderr, "%s\n", exception.what());
    return 1;
  }
  return 0;
}
