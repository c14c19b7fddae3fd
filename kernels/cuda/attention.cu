// Chooses a tile for AttentionKernel, and runs attention's three kernels.
#include <algorithm>
#include <numbers>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_kernel.cuh"

namespace baton::kernels::cuda {
namespace {

// Bounds the results of split segments, and with them the split items.
constexpr int64_t kMaxSlots = 16384;

template <int kHeadDim>
cudaError_t LaunchTiles(const Queue& queue, const AttentionArgs& args,
                        int64_t blocks) {
  using Tile = AttentionTile<kHeadDim>;
  const int stages = Tile::SharedBytes(3) <= queue.max_shared_bytes ? 3 : 2;
  return Launch<AttentionKernel<Tile>>(
      queue, {blocks, Tile::kThreads, Tile::SharedBytes(stages)}, args, stages);
}

struct Variant {
  cudaError_t (*launch)(const Queue&, const AttentionArgs&, int64_t blocks);
  // On sm_90. Elsewhere a block that does not fit merely starts late.
  int blocks_per_multiprocessor;
};

Variant ChooseVariant(int head_dim) {
  if (head_dim == 64) return {LaunchTiles<64>, 3};
  if (head_dim == 128) return {LaunchTiles<128>, 2};
  return {LaunchTiles<256>, 1};
}

// The most items that a batch has if none of it is split.
int64_t MaxWholeItems(int64_t seqs, int64_t rows, int group) {
  return seqs + rows * group / kItemQueries;
}

}  // namespace

cudaError_t PagedAttention::Prepare(const Workload& workload, Scratch scratch) {
  scratch_ = scratch;
  planned_.reset();
  int group = 1;
  for (const HeadShape& heads : workload.heads) {
    group = std::max(group, heads.q_heads / heads.kv_heads);
  }
  max_whole_items_ = MaxWholeItems(workload.max_seqs, workload.max_rows, group);
  const int64_t items = max_whole_items_ + kMaxSlots;
  memory_ =
      AllocateOnDevice(items * sizeof(AttentionItem) +
                       kMaxSlots * sizeof(SplitRow) + sizeof(AttentionCounts));
  if (memory_ == nullptr) return cudaErrorMemoryAllocation;
  plan_.items = static_cast<AttentionItem*>(memory_.get());
  plan_.split_rows = reinterpret_cast<SplitRow*>(plan_.items + items);
  plan_.counts =
      reinterpret_cast<AttentionCounts*>(plan_.split_rows + kMaxSlots);
  return cudaSuccess;
}

cudaError_t PagedAttention::Run(const Backend& backend, const Batch& batch,
                                Rows q, const KvCache& cache, float scale,
                                Rows out) {
  if (batch.num_rows == 0) return cudaSuccess;
  const Queue& queue = backend.queue;
  const int heads = q.cols / cache.head_dim;
  const int group = heads / cache.kv_heads;
  const Variant variant = ChooseVariant(cache.head_dim);
  const int64_t whole_items =
      MaxWholeItems(batch.num_seqs, batch.num_rows, group);
  if (whole_items > max_whole_items_) return cudaErrorInvalidValue;

  const int segments = CeilDiv(batch.max_seq_length, kSegmentKeys);
  const int64_t slot_bytes = (q.cols + 2 * heads) * sizeof(float);
  const int64_t slots =
      segments <= 1
          ? 0
          : std::min<int64_t>(scratch_.bytes / slot_bytes,
                              kMaxSlots / CeilDiv(group, kItemQueries));
  const AttentionGeometry geometry = {
      .batch = backend.batches,
      .row_starts = batch.row_starts,
      .group = group,
      .kv_heads = cache.kv_heads,
      .blocks = variant.blocks_per_multiprocessor * queue.multiprocessors,
      .slots = static_cast<int32_t>(slots)};
  if (planned_ != geometry) {
    const cudaError_t status =
        LaunchPlanAttention(queue, batch, geometry, plan_);
    if (status != cudaSuccess) return status;
    planned_ = geometry;
  }

  auto* slot_values = static_cast<float*>(scratch_.data);
  const AttentionArgs args = {
      .plan = plan_,
      .table = batch.table,
      .cache = cache,
      .q = q,
      .out = out,
      .group = group,
      .first_key = batch.first_key,
      .scale_log2 = scale * std::numbers::log2e_v<float>,
      .slot_values = slot_values,
      .slot_totals = slot_values + slots * q.cols};
  const int64_t max_work = whole_items * std::max(segments, 1) * cache.kv_heads;
  const cudaError_t status =
      variant.launch(queue, args, std::min<int64_t>(geometry.blocks, max_work));
  if (status != cudaSuccess || slots == 0) return status;
  return LaunchFoldAttention(queue, args, batch.num_rows);
}

}  // namespace baton::kernels::cuda
