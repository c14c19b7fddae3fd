// Times one layer's attention on GPU 0 for each cache format: block-sparse at
// MiniMax-M3's dimensions, dense, and Gemma-4's. Each figure's last row is
// checked against the reference first. It needs about 12 GB there.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/block_sparse_ops.h"
#include "kernels/kv_codec.h"
#include "kernels/tests/attention_cases.h"
#include "kernels/tests/block_sparse/reference.h"
#include "kernels/tests/reference.h"
#include "kernels/timing.h"

namespace baton::kernels::test {
namespace {

constexpr DType kType = DType::kBFloat16;
constexpr Heads kMiniMax = {64, 4, 128};
constexpr Heads kQwen = {32, 8, 128};
constexpr Heads kGemmaSliding = {16, 8, 256};  // Of 26B-A4B.
constexpr Heads kGemmaFull = {16, 2, 512};
constexpr int kGemmaWindow = 1024;
constexpr BlockSparseShape kShape = {4, 128, 4, 128, 128, 16, 1};
constexpr int kPageSize = 16;
constexpr int kMaxRows = 4096;
constexpr int64_t kPoolElements = int64_t{1} << 31;  // Of keys.
constexpr const char* kFormatNames[] = {"bf16", "fp8", "nvfp4"};

// Sequences that each bring their last `rows` positions.
struct Load {
  int seqs;
  int rows;
  int length;
};

// One layer's caches, full of noise, in shuffled pages.
class Bench {
 public:
  Bench(Rig& rig, Rows noise, const Heads& heads, Quantization format)
      : rig_(rig),
        scope_(rig),
        device_(rig.device()),
        noise_(noise),
        heads_(heads),
        format_(kFormatNames[static_cast<int>(format)]),
        pages_(Random(1).Permutation(PoolTokens() / kPageSize)),
        table_(rig.Put(pages_)),
        out_(rig.PoisonedRows(kMaxRows, heads.q_cols())),
        selection_{rig.Poisoned<int32_t>(size_t{kMaxRows} * 4 * kShape.top_k),
                   int64_t{4} * kShape.top_k, kShape.block_size, kShape.top_k},
        kv_(Fill({.kv_heads = heads.kv, .quantization = format}, kv_memory_)),
        index_(Fill({.kv_heads = 1,
                     .quantization = std::min(format, Quantization::kFp8),
                     .keys_only = true},
                    index_memory_)) {}

  void Dense(const Load& load) {
    const double seconds = Time(load, [&](const Batch& batch) {
      device_.Attention(batch, Queries(batch), kv_, ScaleFor(heads_),
                        out_.First(batch.num_rows), {});
    });
    CheckOutput(load, Stored(kv_, load, {}));
    Report("dense", load, seconds, 1.0 * load.seqs * load.length * BytesOf(kv_),
           4 * KeysSeen(load) * heads_.q_cols());
  }

  void Sliding(const Load& load, int window) {
    KvCache cache = kv_;
    cache.window = window;
    const double seconds = Time(load, [&](const Batch& batch) {
      device_.Attention(batch, Queries(batch), cache, ScaleFor(heads_),
                        out_.First(batch.num_rows), {});
    });
    std::vector<int32_t> blocks(window / kShape.block_size);
    std::iota(blocks.begin(), blocks.end(),
              (load.length - window) / kShape.block_size);
    CheckOutput(load, Stored(kv_, load, blocks));
    Report("window", load, seconds,
           1.0 * load.seqs * (window + load.rows - 1) * BytesOf(kv_),
           4.0 * load.seqs * load.rows * window * heads_.q_cols());
  }

  void Sparse(const Load& load) {
    const double select = Time(load, [&](const Batch& batch) {
      device_.block_sparse().SelectBlocks(batch, IndexQueries(batch), index_,
                                          kShape.local_blocks, selection_);
    });
    const std::vector<int32_t> blocks = CheckedBlocks(load);
    Report("select", load, select,
           1.0 * load.seqs * load.length * BytesOf(index_),
           2 * KeysSeen(load) * kShape.index_heads * kShape.index_dim);

    const double attend = Time(load, [&](const Batch& batch) {
      device_.block_sparse().Attention(batch, Queries(batch), kv_, selection_,
                                       ScaleFor(heads_),
                                       out_.First(batch.num_rows), {});
    });
    CheckOutput(load, Stored(kv_, load, blocks));
    // Each row reads its own blocks, though often from L2.
    const double keys =
        1.0 * load.seqs * load.rows * kShape.top_k * kShape.block_size;
    Report("attend", load, attend, keys * BytesOf(kv_),
           4 * keys * heads_.q_cols());
  }

 private:
  int PoolTokens() const {
    return static_cast<int>(kPoolElements / heads_.kv / heads_.dim);
  }

  static int BytesOf(const KvCache& cache) {
    return cache.vectors() * cache.vector_bytes().total();
  }

  static double KeysSeen(const Load& load) {
    return (load.length - (load.rows - 1) / 2.0) * load.seqs * load.rows;
  }

  Rows Queries(const Batch& batch) const {
    return noise_.First(batch.num_rows).Columns(0, heads_.q_cols());
  }

  Rows IndexQueries(const Batch& batch) const {
    return Queries(batch).Columns(0, kShape.index_heads * kShape.index_dim);
  }

  // Over the pool's pages from `first_page` on.
  Batch Begin(const Load& load, int first_page) {
    std::vector<int32_t> seats(load.seqs + 1);
    std::iota(seats.begin(), seats.end(), 0);
    std::vector<int32_t> starts = seats;
    for (int32_t& start : starts) start *= load.rows;
    const Batch batch = {
        .num_seqs = load.seqs,
        .num_rows = starts.back(),
        .max_seq_rows = load.rows,
        .max_seq_length = load.length,
        .table = {.pages = table_ + first_page,
                  .pages_stride = load.length / kPageSize,
                  .lengths = rig_.Put(
                      std::vector(load.seqs, load.length - load.rows))},
        .seats = rig_.Put(seats),
        .row_starts = rig_.Put(starts),
        .row_seats = rig_.Poisoned<int32_t>(starts.back()),
        .row_positions = rig_.Poisoned<int32_t>(starts.back())};
    device_.BeginStep(batch);
    return batch;
  }

  // Noise stands in for the rotations too, so that no two keys are alike.
  KvCache Fill(KvCache cache, Buffer& memory) {
    cache.dtype = kType;
    cache.page_size = kPageSize;
    cache.head_dim = heads_.dim;
    cache.page_stride_bytes = int64_t{kPageSize} * BytesOf(cache);
    memory = device_.Allocate(pages_.size() * cache.page_stride_bytes);
    if (memory == nullptr) throw std::runtime_error("out of GPU memory");
    cache.data = memory.get();
    const float* rotations = rig_.Put(
        Random(2).Normal(2 * kMaxRows, heads_.dim, kType, 0.7f).values);
    Batch batch = Begin({1, kMaxRows, kMaxRows}, 0);
    for (int64_t turn = 0; turn < PoolTokens() / kMaxRows; ++turn) {
      batch.table.pages = table_ + turn * kMaxRows / kPageSize;
      device_.RopeAndStore(
          batch,
          {.qkv = noise_.Columns(turn % 512 * 8, cache.vectors() * heads_.dim),
           .rotations = rotations + turn * heads_.dim},
          cache);
    }
    rig_.Sync();
    return cache;
  }

  // Of one call in a graph. To defeat L2, that goes through other sequences
  // before the pool's first.
  double Time(const Load& load, const std::function<void(const Batch&)>& op) {
    const Rig::Scope scope(rig_);
    const int pages = load.seqs * load.length / kPageSize;
    const int copies =
        std::min<int>(load.rows > 16 ? 1 : 32, pages_.size() / pages);
    std::vector<Batch> batches(copies);
    batches[0] = Begin(load, 0);
    for (int i = 1; i < copies; ++i) {
      batches[i] = batches[0];
      batches[i].table.pages += int64_t{i} * pages;
    }
    const auto graph = device_.Capture(
        [&] { std::for_each(batches.rbegin(), batches.rend(), op); });
    return MedianSeconds([&] { graph->Launch(); }, [&] { rig_.Sync(); }) /
           copies;
  }

  // The first sequence's [key | value] of head 0: in `blocks`, or all if none.
  Tensor Stored(KvCache cache, const Load& load, std::vector<int32_t> blocks) {
    constexpr int kBlockPages = kShape.block_size / kPageSize;
    if (blocks.empty()) {
      blocks.resize(load.length / kShape.block_size);
      std::iota(blocks.begin(), blocks.end(), 0);
    }
    std::vector<int32_t> pages;
    for (const int64_t block : blocks) {
      std::copy_n(&pages_[block * kBlockPages], kBlockPages,
                  std::back_inserter(pages));
    }
    std::vector<int32_t> order(pages.size());
    std::iota(order.begin(), order.end(), 0);
    const size_t bytes = cache.page_stride_bytes;
    const Buffer host = device_.AllocateHost(pages.size() * bytes);
    if (host == nullptr ||
        !device_.CopyPages({cache.data, bytes, bytes, pages},
                           {host.get(), bytes, bytes, order})) {
      throw std::runtime_error("cannot read the cache: " + device_.error());
    }
    cache.data = host.get();
    Tensor stored(pages.size() * kPageSize,
                  heads_.dim * (cache.keys_only ? 1 : 2));
    for (int key = 0; key < stored.rows; ++key) {
      for (int col = 0; col < stored.cols; col += heads_.dim) {
        DecodeVector(cache,
                     VectorAt(cache, {.pages = order.data()}, 0,
                              col == 0 ? 0 : cache.kv_heads, key),
                     stored[key] + col);
      }
    }
    return stored;
  }

  // The first head of the first sequence's last row.
  Tensor LastHead(const Rows& rows, const Load& load) {
    Tensor head(1, heads_.dim);
    std::ranges::transform(rig_.Get(static_cast<const uint16_t*>(rows.data) +
                                        (load.rows - 1) * rows.stride,
                                    heads_.dim),
                           head[0], BFloat16ToFloat);
    return head;
  }

  std::vector<int32_t> CheckedBlocks(const Load& load) {
    std::vector<int32_t> blocks =
        rig_.Get(BlocksOf(selection_, load.rows - 1, 0), kShape.top_k);
    const std::vector<double> scores = reference::BlockScores(
        LastHead(noise_, load)[0], Stored(index_, load, {}), 0, load.length - 1,
        kShape.block_size);
    if (blocks != reference::TopBlocks(scores, kShape)) {
      throw std::runtime_error("the wrong blocks were selected");
    }
    return blocks;
  }

  void CheckOutput(const Load& load, const Tensor& kv) {
    const reference::Attended expected = reference::Attention(
        {1, 1, heads_.dim}, LastHead(noise_, load), kv, ScaleFor(heads_));
    const std::string difference = Difference(
        LastHead(out_, load), expected.out,
        {RoundingError(kType), RoundingError(kType), &expected.magnitudes});
    if (!difference.empty()) throw std::runtime_error(difference);
  }

  void Report(const char* op, const Load& load, double seconds, double bytes,
              double flops) const {
    std::printf(
        "%-6s %-5s %d/%d heads, %2d x %4d rows at %3dk: %9.1f us %5.0f GB/s "
        "%4.0f TFLOPS\n",
        op, format_, heads_.q, heads_.kv, load.seqs, load.rows,
        load.length / 1024, seconds * 1e6, bytes / seconds / 1e9,
        flops / seconds / 1e12);
    std::fflush(stdout);
  }

  Rig& rig_;
  const Rig::Scope scope_;
  Device& device_;
  const Rows noise_;
  const Heads heads_;
  const char* const format_;
  const std::vector<int32_t> pages_;
  int32_t* const table_;
  const Rows out_;
  const BlockSelection selection_;
  Buffer kv_memory_;
  Buffer index_memory_;
  const KvCache kv_;
  const KvCache index_;
};

void Run(std::string_view only) {
  const auto wants = [&](std::string_view part) {
    return only.empty() || only == part;
  };
  Rig rig({DeviceKind::kCuda, kType});
  std::printf("%s\n", rig.device().info().name.c_str());
  rig.device().Prepare({.dtype = kType,
                        .heads = {{kMiniMax.q, kMiniMax.kv, kMiniMax.dim}},
                        .max_rows = kMaxRows,
                        .max_seqs = 64});
  const Rows noise =
      rig.Put(Random(3).Normal(kMaxRows, kMiniMax.q_cols(), kType, 1.5f));
  for (const Quantization format : kFormats) {
    if (!wants("sparse")) break;
    Bench bench(rig, noise, kMiniMax, format);
    for (const int length : {8192, 32768, 131072}) {
      bench.Sparse({1, 1, length});
      bench.Sparse({32, 1, length});
      bench.Sparse({1, kMaxRows, length});
    }
  }
  for (const Quantization format : kFormats) {
    if (!wants("dense")) break;
    Bench bench(rig, noise, kQwen, format);
    for (const Load& load :
         {Load{1, 1, 1024}, Load{1, 1, 32768}, Load{8, 1, 2048},
          Load{64, 1, 1024}, Load{64, 1, 8192}, Load{16, 1, 131072},
          Load{16, 8, 8192}, Load{1, kMaxRows, 8192}}) {
      bench.Dense(load);
    }
  }
  constexpr Load kGemmaLoads[] = {{1, 1, 2048},
                                  {1, 1, 32768},
                                  {32, 1, 2048},
                                  {32, 1, 16384},
                                  {1, kMaxRows, 8192}};
  for (const Quantization format : {Quantization::kNone, Quantization::kFp8}) {
    if (!wants("gemma")) break;
    {
      Bench bench(rig, noise, kGemmaSliding, format);
      for (const Load& load : kGemmaLoads) bench.Sliding(load, kGemmaWindow);
    }
    Bench bench(rig, noise, kGemmaFull, format);
    for (const Load& load : kGemmaLoads) bench.Dense(load);
  }
}

}  // namespace
}  // namespace baton::kernels::test

// With "sparse", "dense" or "gemma", runs that part alone.
int main(int argc, char** argv) {
  try {
    baton::kernels::test::Run(argc > 1 ? argv[1] : "");
  } catch (const std::exception& exception) {
    std::fprintf(stderr, "%s\n", exception.what());
    return 1;
  }
  return 0;
}
