// Checks, then times, latent attention at the published sizes on GPU 0. It
// needs about 14 GB there. An argument keeps only the cases whose names contain
// it.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/tests/latent/reference.h"
#include "kernels/timing.h"

namespace baton::kernels::test::latent {
namespace {

constexpr DType kType = DType::kBFloat16;
constexpr LatentShape kDeepSeek = {128, 512, 128, 64, 128};
constexpr LatentShape kGlm = {64, 512, 192, 64, 256};
constexpr int kWidth = 576;
constexpr int kPageSize = 64;
constexpr int kTopK = 2048;
constexpr float kScale = 0.1f;
// The pool repeats a prime number of random tokens.
constexpr int kDifferentTokens = 16381;
constexpr int64_t kPoolTokens = 130 << 15;
constexpr int kDifferentRows = 7;

struct Case {
  int heads;
  int seqs;
  int rows;    // Of each sequence.
  int length;  // With them.
  bool sparse;
};

class Bench {
 public:
  explicit Bench(std::string filter) : filter_(std::move(filter)) {
    rig_.Prepare();
  }

  const std::string& card() { return rig_.device().info().name; }

  void Attention(Quantization quantization, const std::vector<Case>& cases) {
    const Rig::Scope scope(rig_);
    LatentCache cache = {nullptr, kType, quantization, 0, kPageSize, 512, 64};
    cache.page_stride_bytes = int64_t{kPageSize} * TokenBytes(cache);
    const std::vector<uint8_t> encoded =
        Encode(cache, random_.Normal(kDifferentTokens, kWidth, kType));
    const Tensor tokens = Decode(cache, encoded);
    for (const Case& test : cases) {
      const std::string name =
          std::string(test.sparse ? "sparse" : "dense") +
          (quantization == Quantization::kFp8 ? " fp8, " : " bf16, ") +
          std::to_string(test.heads) + " heads, " + std::to_string(test.seqs) +
          " x " + std::to_string(test.rows) + " rows at " +
          std::to_string(test.length);
      if (name.find(filter_) == std::string::npos) continue;
      if (cache.data == nullptr) {
        cache.data = Repeat(encoded, kPoolTokens * TokenBytes(cache));
      }
      Attention(name, test, cache, tokens);
    }
  }

  void HeadProducts(const LatentShape& shape) {
    const std::string name =
        "head products, " + std::to_string(shape.heads) + " heads";
    if (name.find(filter_) == std::string::npos) return;
    // Enough copies that the weights do not stay in L2.
    constexpr int kCopies = 4;
    const Tensor up = random_.Normal(
        shape.heads * (shape.nope_dim + shape.value_dim), 512, kType, 0.05f);
    std::vector<const Matrix*> copies;
    for (int i = 0; i < kCopies; ++i) copies.push_back(&rig_.Load(up));
    const Tensor rotations = reference::Rotations(2048, 64);
    const Tensor q = random_.Normal(kDifferentRows,
                                    shape.heads * (shape.nope_dim + 64), kType);
    const Tensor x = random_.Normal(kDifferentRows, shape.heads * 512, kType);

    for (const int rows : {1, 128, 2048}) {
      const Rig::Scope scope(rig_);
      Sequences sequences(rig_, {{0, rows}});
      const Batch batch = sequences.MakeBatch();
      rig_.device().BeginStep(batch);
      const LatentRope rope = {rig_.Put(rotations.values)};
      const Rows queries = Repeat(q, rows);
      const Rows latents = Repeat(x, rows);
      const Rows absorbed = Repeat(Tensor(1, shape.heads * kWidth), rows);
      const Rows expanded =
          Repeat(Tensor(1, shape.heads * shape.value_dim), rows);
      const double seconds = Time(kCopies, [&](int copy) {
        ops_.AbsorbQueries(batch, shape, queries, *copies[copy], rope,
                           absorbed);
        ops_.ExpandValues(shape, latents, *copies[copy], expanded);
      });
      const int last = (rows - 1) % kDifferentRows;
      const Tolerance tolerance = {RoundingError(kType), 1e-5};
      Check(name, LastRow(absorbed),
            AbsorbQueries(shape, q.RowRange(last, 1), up, rotations, true,
                          {rows - 1}),
            tolerance);
      Check(name, LastRow(expanded),
            ExpandValues(shape, x.RowRange(last, 1), up), tolerance);
      const double size = up.values.size();
      Report(name + ", " + std::to_string(rows) + " rows", seconds, 2 * size,
             2 * size * rows);
    }
  }

 private:
  void Attention(const std::string& name, const Case& test,
                 const LatentCache& cache, const Tensor& tokens) {
    const Rig::Scope scope(rig_);
    const LatentShape shape = {test.heads, 512, 128, 64, 128};
    const int first = test.length - test.rows;
    Sequences sequences(
        rig_, std::vector(test.seqs, Sequence{first, test.rows}), kPageSize);
    const Batch batch = sequences.MakeBatch();
    rig_.device().BeginStep(batch);

    // Every row draws its own selection.
    std::vector<int32_t> selection;
    std::vector<int32_t> keys;
    double total_keys = 0;
    for (int row = 0; row < batch.num_rows; ++row) {
      const int position = first + row % test.rows;
      const int count = std::min(position + 1, test.sparse ? kTopK : INT32_MAX);
      total_keys += count;
      if (!test.sparse && row + 1 < batch.num_rows) continue;
      keys = Choose(random_, 0, position, count);
      selection.insert(selection.end(), keys.begin(), keys.end());
      selection.resize((row + 1) * size_t{kTopK}, -1);
    }
    const Tensor q = random_.Normal(kDifferentRows, test.heads * kWidth, kType);
    const size_t bytes = ops_.WorkspaceBytes(shape, batch.num_rows);
    const Buffer workspace = rig_.device().Allocate(bytes);
    const LatentAttendArgs args = {
        .q = Repeat(q, batch.num_rows),
        .out = Repeat(Tensor(1, test.heads * 512), batch.num_rows),
        .scale = kScale,
        .selection = test.sparse ? rig_.Put(selection) : nullptr,
        .selection_stride = kTopK,
        .top_k = kTopK,
        .workspace = workspace.get(),
        .workspace_bytes = bytes};

    // A small batch takes several parts of the pool in turn, ending on the
    // first, so that its tokens do not stay in L2.
    const int64_t pages = int64_t{test.seqs} * test.length / kPageSize + 2;
    const int parts = std::min<int64_t>(kPoolTokens / kPageSize / pages,
                                        batch.num_rows > 256 ? 1 : 64);
    const double seconds = Time(parts, [&](int part) {
      LatentCache shifted = cache;
      shifted.data = static_cast<char*>(cache.data) +
                     (parts - 1 - part) * pages * cache.page_stride_bytes;
      ops_.Attend(batch, args, shifted);
    });

    const std::vector<int32_t> table =
        rig_.Get(batch.table.pages +
                     sequences.seat(test.seqs - 1) * batch.table.pages_stride,
                 test.length / kPageSize);
    for (int32_t& key : keys) {
      key = (table[key / kPageSize] * kPageSize + key % kPageSize) %
            kDifferentTokens;
    }
    // The last heads stand for all.
    constexpr int kChecked = 2;
    const reference::Attended expected =
        Attend({kChecked, 512},
               q[(batch.num_rows - 1) % kDifferentRows] +
                   (test.heads - kChecked) * int64_t{kWidth},
               tokens, keys, kScale);
    Check(name,
          LastRow(args.out).ColumnRange((test.heads - kChecked) * 512,
                                        kChecked * 512),
          expected.out,
          {RoundingError(kType), RoundingError(kType), &expected.magnitudes});
    const double read =
        std::min(total_keys, static_cast<double>(test.seqs) * test.length);
    Report(name, seconds, read * TokenBytes(cache),
           2 * total_keys * test.heads * (kWidth + 512));
  }

  void* Repeat(const std::vector<uint8_t>& pattern, size_t bytes) {
    Device& device = rig_.device();
    auto* memory = static_cast<uint8_t*>(
        buffers_.emplace_back(device.Allocate(bytes)).get());
    if (memory == nullptr) throw std::runtime_error("out of GPU memory");
    for (size_t done = 0; done < bytes; done += pattern.size()) {
      device.Upload(pattern.data(), memory + done,
                    std::min(pattern.size(), bytes - done));
    }
    return memory;
  }

  Rows Repeat(const Tensor& pattern, int rows) {
    std::vector<uint8_t> bytes(2 * pattern.values.size());
    Convert(pattern[0], DType::kFloat32, bytes.data(), kType,
            pattern.values.size());
    return {Repeat(bytes, size_t{2} * rows * pattern.cols), kType, rows,
            pattern.cols, pattern.cols};
  }

  Tensor LastRow(const Rows& rows) {
    const std::vector<uint16_t> bits = rig_.Get(
        static_cast<const uint16_t*>(rows.data) + (rows.rows - 1) * rows.stride,
        rows.cols);
    Tensor row(1, rows.cols);
    Convert(bits.data(), kType, row[0], DType::kFloat32, rows.cols);
    return row;
  }

  // Seconds for one call, in a graph.
  double Time(int calls, const std::function<void(int)>& call) {
    const auto graph = rig_.device().Capture([&] {
      for (int i = 0; i < calls; ++i) call(i);
    });
    rig_.Sync();
    return MedianSeconds([&] { graph->Launch(); }, [&] { rig_.Sync(); }) /
           calls;
  }

  static void Check(const std::string& name, const Tensor& actual,
                    const Tensor& expected, const Tolerance& tolerance) {
    const std::string difference = Difference(actual, expected, tolerance);
    if (!difference.empty()) throw std::runtime_error(name + ": " + difference);
  }

  static void Report(const std::string& name, double seconds, double bytes,
                     double flops) {
    std::printf("%-52s %9.1f us %5.0f GB/s %4.0f TFLOPS\n", name.c_str(),
                seconds * 1e6, bytes / seconds / 1e9, flops / seconds / 1e12);
    std::fflush(stdout);
  }

  const std::string filter_;
  Rig rig_{{DeviceKind::kCuda, kType}};
  LatentOps& ops_ = rig_.device().latent();
  Random random_{1};
  std::vector<Buffer> buffers_;
};

void Run(const std::string& filter) {
  Bench bench(filter);
  std::printf("%s\n", bench.card().c_str());
  for (const auto quantization : {Quantization::kFp8, Quantization::kNone}) {
    bench.Attention(quantization, {{128, 128, 2, 32768, true},
                                   {64, 128, 2, 32768, true},
                                   {128, 16, 1, 32768, true},
                                   {128, 1, 1, 32768, true},
                                   {128, 1, 2048, 32768, true},
                                   {128, 128, 2, 8192, false},
                                   {64, 128, 1, 8192, false},
                                   {16, 128, 1, 8192, false},
                                   {128, 8, 1, 131072, false},
                                   {128, 1, 1, 8192, false},
                                   {128, 1, 1, 131072, false},
                                   {128, 1, 2048, 4096, false}});
  }
  bench.HeadProducts(kDeepSeek);
  bench.HeadProducts(kGlm);
}

}  // namespace
}  // namespace baton::kernels::test::latent

int main(int argc, char** argv) {
  try {
    baton::kernels::test::latent::Run(argc > 1 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
