// Deals a batch's segments to teams. One block; a thread for each sequence.
#include <climits>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_decode.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = kMaxDecodeBlocks;

// Costs are in the time that a tile's keys take.
constexpr int kTileKeys = KeysPerTile(128);
constexpr int kSegmentCost = kSegmentKeys / kTileKeys;
// Except in a pair, a fold across blocks takes longer than a second segment
// does.
constexpr int kMaxWholeSegments = 2;

// Has no rows if the sequence is padding.
__device__ DecodePiece WholeSequence(const Batch& batch, int seq) {
  if (seq >= batch.num_seqs) return {};
  const int first_row = batch.row_starts[seq];
  const int rows = batch.row_starts[seq + 1] - first_row;
  if (rows == 0) return {};
  const int seat = batch.seats[seq];
  const int position = batch.row_positions[first_row];
  const int32_t* floors = batch.table.floors;
  return {.seat = seat,
          .first_row = first_row,
          .first_position = position,
          .rows = static_cast<int16_t>(rows),
          .end_key = position + rows,
          .first_stored = max(position, floors == nullptr ? 0 : floors[seat]),
          .first_slot = -1};
}

// However short, a sequence goes through all the stages of a segment. With
// `pairs` it has teams to spare, and costs whole pairs of segments.
__device__ int CostOf(const DecodePiece& whole, bool pairs) {
  const int tiles = CeilDiv(whole.end_key, kTileKeys);
  if (pairs) return RoundUp(tiles, 2 * kSegmentCost);
  return tiles == 0 ? 0 : max(tiles, kSegmentCost);
}

// The sum over the threads before this one, and over earlier calls.
__device__ int SumBefore(int value, int& earlier) {
  __shared__ int of_warp[kThreads / kWarpSize];
  const int scanned = ScanLanes(value);
  __syncthreads();
  if (threadIdx.x % kWarpSize == kWarpSize - 1) {
    of_warp[threadIdx.x / kWarpSize] = scanned;
  }
  __syncthreads();
  int before = earlier + scanned - value;
  for (unsigned warp = 0; warp < kThreads / kWarpSize; ++warp) {
    if (warp < threadIdx.x / kWarpSize) before += of_warp[warp];
    earlier += of_warp[warp];
  }
  return before;
}

// A segment falls to the team in whose share it starts. No share is less than
// a segment, so a sequence's teams are consecutive.
class Shares {
 public:
  __device__ Shares(int total, int teams)
      : total_(total),
        teams_(teams),
        spread_(max(total, teams * kSegmentCost)) {}

  __device__ bool AreSegments() const {
    return total_ <= teams_ * kSegmentCost;
  }

  // The end of all the work is past every team.
  __device__ int TeamAt(int cost) const {
    return cost == total_ ? teams_ : int64_t{cost} * teams_ / spread_;
  }

  // Of a sequence that starts at `start`, in an earlier share.
  __device__ int FirstSegmentOf(int team, int start) const {
    const auto begin = static_cast<int>(CeilDiv(team * spread_, teams_));
    return CeilDiv(begin - start, kSegmentCost);
  }

 private:
  const int total_;
  const int teams_;
  const int64_t spread_;
};

struct Tally {
  int begins[kMaxDecodeBlocks];
  int ends[kMaxDecodeBlocks];
  unsigned slots;
};

// `number` counts the sequences that have rows. Along the work, each
// piece has a later sequence or a later team, so the two add up to its place.
__device__ void ListPieces(const DecodePiece& whole, int number, int start,
                           const Shares& shares, const DecodeGeometry& geometry,
                           const DecodePlan& plan, Tally& tally) {
  const int segments = CeilDiv(whole.end_key, kSegmentKeys);
  const int first_team = shares.TeamAt(start);
  int last_team = shares.TeamAt(start + (segments - 1) * kSegmentCost);
  const int leading = shares.FirstSegmentOf(first_team + 1, start);
  DecodeSplit split = {.first_slot = -1, .results = segments - leading + 1};
  if (last_team > first_team && segments > kMaxWholeSegments) {
    const unsigned wanted = split.results * whole.rows;
    const unsigned first = atomicAdd(&tally.slots, wanted);
    if (first + wanted <= geometry.slots) split.first_slot = first;
  }
  // The first block of a pair receives where it would keep fresh keys.
  const bool paired = geometry.pairs && segments == 2 &&
                      whole.first_stored >= kSegmentKeys &&
                      shares.AreSegments();
  if (split.first_slot < 0 && !paired) last_team = first_team;
  const bool last_goes_on =
      shares.TeamAt(start + CostOf(whole, geometry.pairs)) == last_team;
  split.teams = last_team - first_team + 1;
  split.folding_teams = split.teams - (last_goes_on ? 1 : 0);
  split.first_team = first_team;

  DecodePiece piece = whole;
  piece.first_slot = split.first_slot;
  piece.paired = paired;
  for (int team = first_team; team <= last_team; ++team) {
    const int end = shares.FirstSegmentOf(team + 1, start);
    piece.end_key = team == last_team ? whole.end_key : end * kSegmentKeys;
    plan.pieces[number + team] = piece;
    plan.splits[number + team] = split;
    atomicMin(&tally.begins[team], number + team);
    atomicMax(&tally.ends[team], number + team + 1);
    piece.first_key = piece.end_key;
    if (paired) continue;
    piece.first_slot = split.first_slot + (end - leading + 1) * whole.rows;
  }
}

__global__ void PlanDecodeKernel(Batch batch, DecodeGeometry geometry,
                                 DecodePlan plan) {
  __shared__ Tally tally;
  tally.begins[threadIdx.x] = INT_MAX;
  tally.ends[threadIdx.x] = 0;
  if (threadIdx.x == 0) tally.slots = 0;
  EnterKernel();

  int total = 0;
  for (int seq = threadIdx.x; seq < batch.num_seqs; seq += kThreads) {
    total += CostOf(WholeSequence(batch, seq), geometry.pairs);
  }
  const Shares shares(ReduceBlock(total, Sum{}), geometry.teams);

  int sequences = 0;
  int costs = 0;
  for (int first = 0; first < batch.num_seqs; first += kThreads) {
    const DecodePiece whole = WholeSequence(batch, first + threadIdx.x);
    const int number = SumBefore(whole.rows > 0 ? 1 : 0, sequences);
    const int start = SumBefore(CostOf(whole, geometry.pairs), costs);
    if (whole.rows == 0) continue;
    ListPieces(whole, number, start, shares, geometry, plan, tally);
  }
  __syncthreads();

  if (const int team = threadIdx.x; team < geometry.teams) {
    DecodeShare share = {.begin = tally.begins[team], .end = tally.ends[team]};
    if (share.begin < share.end) share.first_piece = plan.pieces[share.begin];
    plan.shares[team] = share;
  }
}

}  // namespace

cudaError_t LaunchPlanDecode(const Queue& queue, const Batch& batch,
                             const DecodeGeometry& geometry,
                             const DecodePlan& plan) {
  return Launch<PlanDecodeKernel>(queue, {1, kThreads}, batch, geometry, plan);
}

}  // namespace baton::kernels::cuda
