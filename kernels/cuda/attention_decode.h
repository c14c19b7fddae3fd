// Attention for sequences that bring few queries, on sm_90a. It gives the bits
// of attention.h, and one kernel also rotates, stores and folds.
//
// A team is one block for each KV head, so that a page is read all at once.
// The step's segments are laid end to end and dealt to the teams in equal
// shares. A sequence that falls to several teams is split.
#ifndef BATON_KERNELS_CUDA_ATTENTION_DECODE_H_
#define BATON_KERNELS_CUDA_ATTENTION_DECODE_H_

#include <cstdint>
#include <optional>

#include "kernels/cuda/backend.h"
#include "kernels/device.h"

namespace baton::kernels::cuda {

// Of one sequence; the queries are those of one KV head.
inline constexpr int kMaxDecodeRows = 8;
inline constexpr int kMaxDecodeQueries = 16;

// A sequence's keys that fall to one team.
struct alignas(16) DecodePiece {
  int32_t seat;
  int32_t first_row;       // Of the sequence, in the batch.
  int32_t first_position;  // Of that row.
  int16_t rows;
  // Whether the sequence is two segments, which fall to a pair of teams. Then
  // the second hands its result straight to the first.
  bool paired;
  int32_t first_key;  // The start of a segment.
  int32_t end_key;
  int32_t first_stored;  // The first position that this step writes.
  // Negative unless the sequence is split otherwise. Then row r leaves result i
  // in slot first_slot + i * rows + r. The piece that starts at key 0 has one
  // result, and the others one for each segment.
  int32_t first_slot;
};

// A split sequence. If it has many results, the teams that have nothing to do
// after it share its fold.
struct alignas(16) DecodeSplit {
  int32_t first_slot;
  int32_t results;
  int16_t teams;
  int16_t folding_teams;  // The first so many.
  int32_t first_team;
};

// One team's pieces. Only the first and the last can be split.
struct alignas(16) DecodeShare {
  DecodePiece first_piece;  // A copy, which saves a dependent load.
  int32_t begin;
  int32_t end;
};

// Lengths live on the device, so a kernel writes this.
struct DecodePlan {
  DecodeShare* shares = nullptr;
  DecodePiece* pieces = nullptr;
  DecodeSplit* splits = nullptr;  // Beside each piece.
  // [first team of a split][KV head]. Zero between kernels.
  uint32_t* meetings = nullptr;
};

// Everything but the batch's contents that a plan depends on.
struct DecodeGeometry {
  uint64_t batch = 0;  // Backend::batches.
  const int32_t* row_starts = nullptr;
  int32_t teams = 0;
  bool pairs = false;  // Whether teams 2 i and 2 i + 1 share memory.
  int32_t slots = 0;   // That the scratch memory holds.

  bool operator==(const DecodeGeometry&) const = default;
};

inline constexpr int kMaxDecodeBlocks = 256;

cudaError_t LaunchPlanDecode(const Queue& queue, const Batch& batch,
                             const DecodeGeometry& geometry,
                             const DecodePlan& plan);

// Plans once a step, and runs once a layer. Used as its Device is.
class DecodeAttention {
 public:
  // The most rows of a sequence that Run takes, which may be none.
  static int MaxRows(const Queue& queue, const KvCache& cache, int q_heads,
                     Rows log_sums);

  // `scratch` must outlive this.
  cudaError_t Prepare(const Queue& queue, const Workload& workload,
                      Scratch scratch);

  // No sequence may have more than MaxRows. Fails with cudaErrorInvalidValue if
  // the batch exceeds the workload.
  cudaError_t Run(const Backend& backend, const Batch& batch, Rows q,
                  const KvCache& cache, float scale, Rows out);
  // The same for RopeAndAttend, with keys among the projections.
  cudaError_t Run(const Backend& backend, const Batch& batch,
                  const RopeArgs& rope, const KvCache& cache, float scale,
                  Rows out);

 private:
  Scratch scratch_;
  Buffer memory_;
  DecodePlan plan_;
  std::optional<DecodeGeometry> planned_;
  int32_t max_seqs_ = 0;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_DECODE_H_
