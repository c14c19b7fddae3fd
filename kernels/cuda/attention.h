// Paged attention for ragged batches.
//
// Keys are taken in segments fixed by absolute position. Each segment's
// softmax starts afresh, and segments are folded left to right by one formula.
// So one block may walk a whole sequence, or each segment may go to its own
// block and a second kernel fold them, and the bits are the same. Keys that a
// query does not see change no bit, so those before a window are skipped.
//
// Keys are numbered as the cache's own slots, and queries by their positions.
#ifndef BATON_KERNELS_CUDA_ATTENTION_H_
#define BATON_KERNELS_CUDA_ATTENTION_H_

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/cuda/backend.h"
#include "kernels/device.h"

namespace baton::kernels::cuda {

inline constexpr int kSegmentKeys = 256;
inline constexpr int kItemQueries = 64;
inline constexpr int kWarpQueries = 16;
inline constexpr int kItemWarps = kItemQueries / kWarpQueries;

// The softmax advances by this many keys, so the bits depend on it. It may vary
// with the head size and with nothing else.
constexpr int KeysPerTile(int head_dim) { return head_dim >= 256 ? 32 : 64; }

// A thread has registers for this many of a head's values. Wider heads are
// taken in parts, each of which scores the keys again.
inline constexpr int kMaxPartValues = 256;
constexpr int PartsOfHead(int head_dim) {
  return CeilDiv(head_dim, kMaxPartValues);
}

// One row's result over one segment.
constexpr size_t SlotBytes(int heads, int head_dim) {
  return sizeof(float) * heads * (head_dim + 2);
}

// One block's work, repeated for each KV head and part. A sequence's queries
// are numbered row * group + the query head's place in its group.
struct alignas(16) AttentionItem {
  int32_t seat;
  int32_t first_row;       // Of the sequence, in the batch.
  int32_t first_position;  // Of that row.
  int32_t first_query;
  int32_t end_query;
  int32_t first_key;  // The start of a tile.
  int32_t end_key;
  // Negative unless the sequence is split. Then its row r leaves this
  // segment's result in slot first_slot + r.
  int32_t first_slot;
};

// A row whose segments' results lie in slots first_slot + i * slot_stride.
struct alignas(16) SplitRow {
  int32_t row;
  int32_t segments;
  int32_t first_slot;
  int32_t slot_stride;
};

struct AttentionCounts {
  uint32_t items;
  uint32_t split_rows;
  uint32_t claimed;  // Zero between kernels.
  bool by_warp;      // Whether each warp takes items of its own.
};

// The work list. Lengths live on the device, so a kernel writes it.
struct AttentionPlan {
  AttentionCounts* counts = nullptr;
  AttentionItem* items = nullptr;
  SplitRow* split_rows = nullptr;
};

// Everything but the batch's contents that a plan depends on.
struct AttentionGeometry {
  uint64_t batch = 0;  // Backend::batches.
  const int32_t* row_starts = nullptr;
  int32_t group = 0;
  int32_t item_queries = 0;  // At most.
  int32_t repeats = 0;       // Of each item.
  int32_t window = 0;
  bool bidirectional_images = false;
  DealtSlots dealt;
  int32_t blocks = 0;         // That the card holds at once.
  int32_t slots = 0;          // That the scratch memory holds.
  bool offers_warps = false;  // Whether the kernel can run `by_warp`.

  bool operator==(const AttentionGeometry&) const = default;
};

struct AttentionArgs {
  AttentionPlan plan;
  SequenceTable table;
  KvCache cache;
  Rows q;
  Rows out;
  Rows log_sums;
  int32_t group = 0;
  int32_t first_key = 0;
  float scale_log2 = 0;
  const ImageSpan* images = nullptr;  // Only those that are bidirectional.
  int32_t num_images = 0;
  float* slot_values = nullptr;  // [slot][query head][head_dim]
  float* slot_totals = nullptr;  // [slot][query head][largest, sum]
};

// Without a plan. `scratch` holds `slots` slots.
AttentionArgs MakeAttentionArgs(const Batch& batch, Rows q,
                                const KvCache& cache, float scale, Rows out,
                                Rows log_sums, Scratch scratch, int64_t slots);

cudaError_t LaunchPlanAttention(const Queue& queue, const Batch& batch,
                                const AttentionGeometry& geometry,
                                const AttentionPlan& plan);
// Folds the plan's split rows, which are `rows` at most. Or, without a plan,
// all of `rows`, each from its own `segments` consecutive slots.
cudaError_t LaunchFoldAttention(const Queue& queue, const AttentionArgs& args,
                                int32_t rows, int32_t segments = 0);

using AttentionLauncher = cudaError_t (*)(const Queue&, const AttentionArgs&,
                                          int64_t blocks);
AttentionLauncher QuantizedAttention(const KvCache& cache);

constexpr bool OffersWarps(int head_dim, Quantization quantization) {
  return quantization == Quantization::kFp8 && head_dim <= 128;
}

// The kernel for batches with prompts in them, one block to a multiprocessor.
// It takes their other sequences too.
bool SuitsPrefillAttention(const Queue& queue, const Batch& batch,
                           const KvCache& cache, int heads);
int PrefillItemQueries(int head_dim, int group);
cudaError_t LaunchPrefillAttention(const Queue& queue,
                                   const AttentionArgs& args, int64_t blocks);

// Of shared memory, for heads of 512. Smaller ones fit on every card.
inline constexpr int kWideHeadSharedBytes = 180 << 10;

// Plans once a step for each kind of layer, and runs once a layer. Used as its
// Device is.
class PagedAttention {
 public:
  static bool SupportsHeadDim(int32_t head_dim) {
    return head_dim == 64 || head_dim == 128 || head_dim == 256 ||
           head_dim == 512;
  }

  static bool Supports(const KvCache& cache) {
    return cache.dtype == DType::kBFloat16 && IsAligned(cache.data) &&
           cache.page_stride_bytes % kChunkBytes == 0 &&
           cache.page_size % 16 == 0 && SupportsHeadDim(cache.head_dim) &&
           (cache.quantization != Quantization::kNvFp4 ||
            cache.head_dim <= 256);
  }

  // `scratch` must outlive this.
  cudaError_t Prepare(const Workload& workload, Scratch scratch);

  // Fails with cudaErrorInvalidValue if the batch exceeds the workload.
  cudaError_t Run(const Backend& backend, const Batch& batch, Rows q,
                  const KvCache& cache, float scale, Rows out, Rows log_sums);

 private:
  // A list names positions and no pages, so block tables may share it.
  struct WorkList {
    Buffer memory;
    AttentionPlan plan;
    std::optional<AttentionGeometry> planned;
  };

  Scratch scratch_;
  std::array<WorkList, 2> lists_;  // For layers without a window, and with.
  int64_t max_whole_items_ = 0;
  bool warps_agree_ = false;  // With whole blocks, bit for bit.
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_H_
