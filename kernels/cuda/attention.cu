// Dense attention over bfloat16. Also chooses a variant, and runs attention's
// three kernels.
#include <algorithm>
#include <numbers>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_kernel.cuh"

namespace baton::kernels::cuda {
namespace {

// Bounds the results of split segments, and with them the split items.
constexpr int64_t kMaxSlots = 16384;

// Copies an item's keys and values into 2 or 3 stages, tile after tile. Each
// warp takes a run of 16 keys, which never straddles pages.
template <typename Tile>
class KeyLoader {
 public:
  static constexpr int Bytes(int stages) { return stages * Tile::kStageBytes; }

  __device__ KeyLoader(const AttentionArgs& args, const AttentionItem& item,
                       int kv_head, int part, char* memory, int stages)
      : args_(args),
        seat_(item.seat),
        kv_head_(kv_head),
        part_(part),
        first_key_(min(FirstKeyOf(args, item, item.first_query), item.end_key)),
        end_key_(item.end_key),
        memory_(SharedAddress(memory)),
        stages_(stages),
        tile_key_(item.first_key),
        filling_(stages - 1) {
    for (int i = 0; i < stages - 1; ++i) LoadNext(Stage(i));
  }

  __device__ uint32_t AwaitKeys() const {
    stages_ == 3 ? AwaitCopies<1>() : AwaitCopies<0>();
    Tile::PublishCopies();
    __syncthreads();
    return Stage(reading_);
  }

  __device__ void WhileScoring() { LoadNext(Stage(filling_)); }

  __device__ uint32_t AwaitValues() {
    filling_ = reading_;
    reading_ = reading_ + 1 == stages_ ? 0 : reading_ + 1;
    return Stage(filling_) + Tile::kKeyBytes;
  }

 private:
  static constexpr int kRuns = Tile::kKeys / 16;
  // With two, one takes the keys and the other the values.
  static constexpr int kWarpsPerRun = Tile::kThreads / kWarpSize / kRuns;
  static_assert(kWarpsPerRun == 1 || kWarpsPerRun == 2);

  __device__ uint32_t Stage(int index) const {
    return memory_ + index * Tile::kStageBytes;
  }

  // Commits one group of copies, which is empty after the last tile. Masked
  // slots may hold NaN, so zeros take their place.
  __device__ void LoadNext(uint32_t stage) {
    if (tile_key_ < end_key_) {
      const unsigned lane = threadIdx.x % kWarpSize;
      const unsigned warp = threadIdx.x / kWarpSize;
      const unsigned first_row = warp % kRuns * 16;
      const int key = tile_key_ + first_row;
      if (tile_ % kWarpSize == 0) LookUpPages(key + lane * Tile::kKeys);
      const auto* keys = reinterpret_cast<const BFloat16*>(
          __shfl_sync(kWholeWarp, run_, tile_ % kWarpSize));
      const int key_to_value =
          args_.cache.kv_heads * args_.cache.page_size * Tile::kDim;
#pragma unroll
      for (int pass = 0; pass < 2 / kWarpsPerRun; ++pass) {
        const int is_value = pass + warp / kRuns;
        const uint32_t to =
            stage + is_value * Tile::kKeyBytes + first_row * 128;
        const BFloat16* from = keys + is_value * key_to_value;
        if (Tile::kParts > 1 && is_value != 0) {
          CopyRun<Tile::kValueChunks>(from + part_ * Tile::kValueDim, key, to);
        } else {
          CopyRun<Tile::kChunksPerRow>(from, key, to);
        }
      }
      ++tile_;
      tile_key_ += Tile::kKeys;
    }
    CommitCopies();
  }

  // The first kChunks chunks of each of 16 vectors, from that of `key` on.
  template <int kChunks>
  __device__ void CopyRun(const BFloat16* from, int key, uint32_t to) const {
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned wanted = end_key_ - first_key_;
    from += lane * kChunk;
#pragma unroll
    for (int i = 0; i < 16 * kChunks; i += kWarpSize) {
      const unsigned row = (i + lane) / kChunks;
      CopyAsync(to + TileOffset<Tile::kKeys>(row, (i + lane) % kChunks),
                from + i / kChunks * Tile::kDim + i % kChunks * kChunk,
                key - first_key_ + row < wanted);
    }
  }

  // Each lane finds the warp's run in one of the next 32 tiles.
  __device__ void LookUpPages(int key) {
    const KvCache& cache = args_.cache;
    const int position = key < end_key_ ? key : 0;
    run_ = reinterpret_cast<uintptr_t>(
        VectorInPage(cache, {Tile::kDim * sizeof(BFloat16)},
                     PageOf(cache, args_.table, seat_, position), kv_head_,
                     position % cache.page_size)
            .elements);
  }

  const AttentionArgs& args_;
  const int seat_;
  const int kv_head_;
  const int part_;
  const int first_key_;
  const int end_key_;
  const uint32_t memory_;
  const int stages_;
  int tile_key_;
  int filling_;
  int reading_ = 0;
  unsigned tile_ = 0;
  uintptr_t run_ = 0;
};

template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 1)
    AttentionKernel(const __grid_constant__ AttentionArgs args, int stages) {
  extern __shared__ __align__(1024) char attention_tiles[];
  EnterKernel();
  AttendToItems<Tile, KeyLoader<Tile>>(args, attention_tiles, stages);
}

template <int kHeadDim>
cudaError_t LaunchTiles(const Queue& queue, const AttentionArgs& args,
                        int64_t blocks) {
  using Tile = AttentionTile<kHeadDim>;
  const auto bytes = SharedBytes<Tile, KeyLoader<Tile>>;
  const int stages = bytes(3) <= queue.max_shared_bytes ? 3 : 2;
  return Launch<AttentionKernel<Tile>>(
      queue, {blocks, Tile::kThreads, bytes(stages)}, args, stages);
}

struct Variant {
  AttentionLauncher launch;
  // On sm_90. Elsewhere a block that does not fit merely starts late.
  int blocks_per_multiprocessor;
  int item_queries = kItemQueries;
};

Variant ChooseVariant(const Queue& queue, const Batch& batch,
                      const KvCache& cache, int heads) {
  if (SuitsPrefillAttention(queue, batch, cache, heads)) {
    return {LaunchPrefillAttention, 1,
            PrefillItemQueries(cache.head_dim, heads / cache.kv_heads)};
  }
  Variant variant = {LaunchTiles<256>, 1};
  if (cache.head_dim == 64) variant = {LaunchTiles<64>, 3};
  if (cache.head_dim == 128) variant = {LaunchTiles<128>, 2};
  if (cache.head_dim == 512) variant = {LaunchTiles<512>, 1};
  if (cache.quantization != Quantization::kNone) {
    variant.launch = QuantizedAttention(cache);
  }
  return variant;
}

// The most items that a batch has if none of it is split.
int64_t MaxWholeItems(int64_t seqs, int64_t rows, int group) {
  return seqs + rows * group / kItemQueries;
}

// The most that the keys of one sequence's rows touch.
int MaxSegments(const Batch& batch, const KvCache& cache) {
  const int window = cache.window;
  const int all =
      CeilDiv(cache.dealt.OwnSlots(batch.max_seq_length), kSegmentKeys);
  if (window == 0) return all;
  return std::min(all, CeilDiv(window + batch.max_seq_rows, kSegmentKeys) + 1);
}

}  // namespace

AttentionArgs MakeAttentionArgs(const Batch& batch, Rows q,
                                const KvCache& cache, float scale, Rows out,
                                Rows log_sums, Scratch scratch, int64_t slots) {
  auto* slot_values = static_cast<float*>(scratch.data);
  return {.table = batch.table,
          .cache = cache,
          .q = q,
          .out = out,
          .log_sums = log_sums,
          .group = q.cols / cache.head_dim / cache.kv_heads,
          .first_key = cache.dealt.OwnSlots(batch.first_key),
          .scale_log2 = scale * std::numbers::log2e_v<float>,
          .images = batch.images,
          .num_images = cache.bidirectional_images ? batch.num_images : 0,
          .slot_values = slot_values,
          .slot_totals = slot_values + slots * q.cols};
}

cudaError_t PagedAttention::Prepare(const Workload& workload, Scratch scratch) {
  scratch_ = scratch;
  int group = 1;
  for (const HeadShape& heads : workload.heads) {
    group = std::max(group, heads.q_heads / heads.kv_heads);
  }
  max_whole_items_ = MaxWholeItems(workload.max_seqs, workload.max_rows, group);
  const int64_t items = max_whole_items_ + kMaxSlots;
  for (auto& [memory, plan, planned] : lists_) {
    planned.reset();
    memory = AllocateOnDevice(items * sizeof(AttentionItem) +
                              kMaxSlots * sizeof(SplitRow) +
                              sizeof(AttentionCounts));
    if (memory == nullptr) return cudaErrorMemoryAllocation;
    plan.items = static_cast<AttentionItem*>(memory.get());
    plan.split_rows = reinterpret_cast<SplitRow*>(plan.items + items);
    plan.counts =
        reinterpret_cast<AttentionCounts*>(plan.split_rows + kMaxSlots);
  }

  int device = 0;
  int major = 0;
  cudaError_t status = cudaGetDevice(&device);
  if (status == cudaSuccess) {
    status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor,
                                    device);
  }
  warps_agree_ = major == 9;  // See attention_warp.cuh.
  return status;
}

cudaError_t PagedAttention::Run(const Backend& backend, const Batch& batch,
                                Rows q, const KvCache& cache, float scale,
                                Rows out, Rows log_sums) {
  if (batch.num_rows == 0) return cudaSuccess;
  const Queue& queue = backend.queue;
  const int heads = q.cols / cache.head_dim;
  const int group = heads / cache.kv_heads;
  const Variant variant = ChooseVariant(queue, batch, cache, heads);
  const int64_t whole_items =
      MaxWholeItems(batch.num_seqs, batch.num_rows, group);
  if (whole_items > max_whole_items_) return cudaErrorInvalidValue;

  const int segments = MaxSegments(batch, cache);
  const int64_t slots =
      segments <= 1
          ? 0
          : std::min<int64_t>(scratch_.bytes / SlotBytes(heads, cache.head_dim),
                              kMaxSlots / CeilDiv(group, kItemQueries));
  const AttentionGeometry geometry = {
      .batch = backend.batches,
      .row_starts = batch.row_starts,
      .group = group,
      .item_queries = variant.item_queries,
      .repeats = cache.kv_heads * PartsOfHead(cache.head_dim),
      .window = cache.window,
      .bidirectional_images = cache.bidirectional_images,
      .dealt = cache.dealt,
      .blocks = variant.blocks_per_multiprocessor * queue.multiprocessors,
      .slots = static_cast<int32_t>(slots),
      .offers_warps = warps_agree_ && cache.window == 0 &&
                      !cache.bidirectional_images &&
                      OffersWarps(cache.head_dim, cache.quantization)};
  WorkList& list = lists_[cache.window > 0 ? 1 : 0];
  if (list.planned != geometry) {
    const cudaError_t status =
        LaunchPlanAttention(queue, batch, geometry, list.plan);
    if (status != cudaSuccess) return status;
    list.planned = geometry;
  }

  AttentionArgs args = MakeAttentionArgs(batch, q.First(batch.num_rows), cache,
                                         scale, out, log_sums, scratch_, slots);
  args.plan = list.plan;
  const int64_t max_work =
      whole_items * std::max(segments, 1) * geometry.repeats;
  const cudaError_t status =
      variant.launch(queue, args, std::min<int64_t>(geometry.blocks, max_work));
  if (status != cudaSuccess || slots == 0) return status;
  return LaunchFoldAttention(queue, args, batch.num_rows);
}

}  // namespace baton::kernels::cuda
