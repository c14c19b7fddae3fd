// Attention over selected blocks. Rows select differently, so a warp takes one
// row's query heads of one KV head. Segments are fixed by their place in the
// row's own list, and a small batch spreads them over the card.
#include <algorithm>

#include "kernels/cuda/attention_warp.cuh"
#include "kernels/cuda/block_sparse/kernels.h"

namespace baton::kernels::cuda {
namespace {

// With more warps than this for each multiprocessor, splitting gains nothing.
constexpr int kMaxWarpsToSplit = 12;

struct BlockAttentionArgs {
  AttentionArgs attention;
  BlockSelection selection;
  const int32_t* row_seats;
  const int32_t* row_positions;
  int32_t rows;
  int32_t runs_per_block;
  int32_t parts;  // Of a row: its segments, or 1.
};

// The most runs that a block touches. Dealing moves runs whole.
int RunsPerBlock(int block_size, const DealtSlots& dealt) {
  if (dealt.team > 1 && block_size % dealt.page_size == 0) {
    return block_size / dealt.team / kRunKeys;
  }
  const bool aligned = block_size % kRunKeys == 0 || kRunKeys % block_size == 0;
  return CeilDiv(block_size, kRunKeys) + (aligned ? 0 : 1);
}

struct SelectedRuns {
  const BlockAttentionArgs& args;
  const int32_t* blocks;
  int count;  // Of runs.
  int end_key;

  __device__ Run operator()(int number) const {
    const int block =
        number < count ? blocks[number / args.runs_per_block] : -1;
    if (block < 0) return {};
    const DealtSlots& dealt = args.attention.cache.dealt;
    const int size = args.selection.block_size;
    const int first = dealt.OwnSlots(block * size);
    return RunWithin(
        (first / kRunKeys + number % args.runs_per_block) * kRunKeys,
        max(first, args.attention.first_key),
        min(dealt.OwnSlots((block + 1) * size), end_key));
  }
};

template <typename Tile>
__global__ void __launch_bounds__(kWarpSize, 1)
    BlockAttentionKernel(const __grid_constant__ BlockAttentionArgs args) {
  extern __shared__ __align__(1024) char attention_tiles[];
  const int group = args.attention.group;
  const unsigned tiles = CeilDiv(group, kWarpQueries);
  const int part = blockIdx.x % args.parts;
  const int first_query = blockIdx.x / args.parts % tiles * kWarpQueries;
  // One head after another, so that rows find each other's blocks in L2.
  const int row = blockIdx.x / args.parts / tiles % args.rows;
  const int kv_head = blockIdx.x / args.parts / tiles / args.rows;
  EnterKernel();

  const int seat = args.row_seats[row];
  const int position = args.row_positions[row];
  const int blocks =
      min(args.selection.top_k, position / args.selection.block_size + 1);
  const int runs = seat < 0 ? 0 : blocks * args.runs_per_block;
  AttentionItem item = {.seat = seat,
                        .first_row = row,
                        .first_position = position,
                        .first_query = first_query,
                        .end_query = min(first_query + kWarpQueries, group),
                        .first_key = part * kSegmentKeys,
                        .end_key = runs * kRunKeys,
                        .first_slot = -1};
  if (args.parts > 1) {
    item.end_key = min(item.end_key, item.first_key + kSegmentKeys);
    item.first_slot = row * args.parts + part;
  }
  AttendByWarp<Tile>(args.attention, item, kv_head,
                     SelectedRuns{args, BlocksOf(args.selection, row, kv_head),
                                  item.end_key / kRunKeys,
                                  LastKeyUpTo(args.attention, position) + 1},
                     attention_tiles);
}

template <int kHeadDim, Quantization kFormat>
cudaError_t LaunchFormat(const Queue& queue, const BlockAttentionArgs& args,
                         int64_t warps) {
  using Tile = WarpTile<kHeadDim, kFormat>;
  return Launch<BlockAttentionKernel<Tile>>(
      queue, {warps, kWarpSize, Tile::kSharedBytes}, args);
}

template <int kHeadDim>
auto ChooseFormat(Quantization format) {
  using enum Quantization;
  return format == kNone  ? LaunchFormat<kHeadDim, kNone>
         : format == kFp8 ? LaunchFormat<kHeadDim, kFp8>
                          : LaunchFormat<kHeadDim, kNvFp4>;
}

}  // namespace

cudaError_t LaunchBlockAttention(const Queue& queue, const Batch& batch, Rows q,
                                 const KvCache& cache,
                                 const BlockSelection& selection, float scale,
                                 Rows out, Rows log_sums, Scratch scratch) {
  const int heads = q.cols / cache.head_dim;
  const int group = heads / cache.kv_heads;
  const int runs_per_block = RunsPerBlock(selection.block_size, cache.dealt);
  const int max_blocks = std::min(
      selection.top_k, CeilDiv(batch.max_seq_length, selection.block_size));
  const int segments =
      CeilDiv(max_blocks * runs_per_block * kRunKeys, kSegmentKeys);
  const int64_t warps =
      int64_t{batch.num_rows} * cache.kv_heads * CeilDiv(group, kWarpQueries);
  const int64_t slots = int64_t{batch.num_rows} * segments;
  const bool split = segments > 1 &&
                     warps <= kMaxWarpsToSplit * queue.multiprocessors &&
                     slots * SlotBytes(heads, cache.head_dim) <= scratch.bytes;

  const BlockAttentionArgs args = {
      .attention = MakeAttentionArgs(batch, q, cache, scale, out, log_sums,
                                     scratch, split ? slots : 0),
      .selection = selection,
      .row_seats = batch.row_seats,
      .row_positions = batch.row_positions,
      .rows = batch.num_rows,
      .runs_per_block = runs_per_block,
      .parts = split ? segments : 1};
  const auto launch = cache.head_dim == 64
                          ? ChooseFormat<64>(cache.quantization)
                          : ChooseFormat<128>(cache.quantization);
  const cudaError_t status = launch(queue, args, warps * args.parts);
  if (status != cudaSuccess || !split) return status;
  return LaunchFoldAttention(queue, args.attention, batch.num_rows, segments);
}

}  // namespace baton::kernels::cuda
