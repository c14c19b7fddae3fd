// The kernels behind ExpertOps, and the layouts that they share. Each Launch
// call queues one.
//
// Both sides of a product lie in device memory as the tensor cores read them
// from shared memory, so a stage of the pipeline is two contiguous copies. A
// line is 64 columns of one row; in line i, chunk c lies at c ^ (i % 8).
#ifndef BATON_KERNELS_CUDA_EXPERTS_KERNELS_H_
#define BATON_KERNELS_CUDA_EXPERTS_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/expert_ops.h"
#include "kernels/portable.h"

namespace baton::kernels::cuda {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxExpertsPerRow = 32;

inline constexpr int kLineChunks = 8;
inline constexpr int kLineCols = kLineChunks * kChunk;
inline constexpr int kLineBytes = kLineChunks * kChunkBytes;
inline constexpr int kPanelLines = 128;
inline constexpr int kPanelStepBytes = kPanelLines * kLineBytes;
// An expert's slots start at a multiple of this, where the pattern of chunks
// starts again.
inline constexpr int kSlotAlignment = 8;

BATON_PORTABLE int OffsetInLines(int line, int chunk) {
  return line * kLineBytes + (chunk ^ line % kLineChunks) * kChunkBytes;
}

// One projection of every expert: [expert][panel][step][kPanelLines] lines,
// padded with zeros. A step is a line's worth of inputs. A panel makes 128
// outputs, or 64 if gated.
//
// A warp multiplies 16 lines. If gated, they are 8 gates and then their ups.
// Otherwise line i has output i % 8 / 2 * 4 + i / 8 * 2 + i % 2 of the 16,
// which leaves a thread with four neighbours to store.
struct PackedWeights {
  std::byte* data = nullptr;
  int32_t panels = 0;
  int32_t steps = 0;
  bool gated = false;

  constexpr size_t expert_bytes() const {
    return size_t{kPanelStepBytes} * panels * steps;
  }
};

// `from` is one expert's matrix, [gate; up] if gated, in whole chunks.
cudaError_t LaunchPackExpert(const Queue& queue, Rows from,
                             const PackedWeights& to, int32_t expert);

// A slot holds one (row, expert) pair's activations. [step][slots] lines, in
// the form that weights of `encoding` take.
struct PackedSlots {
  std::byte* data = nullptr;
  int32_t slots = 0;
  Encoding encoding = Encoding::kPlain;
  // [step][slots] each. FP8 has the first, and block-scaled FP4 both.
  float* scales = nullptr;
  uint4* group_scales = nullptr;

  constexpr std::byte* Step(int step) const {
    return data + int64_t{step} * slots * kLineBytes;
  }
};

// An expert's slots are divided evenly among the fewest tiles that hold them.
// Each tile has an entry, and all of an expert's entries are alike.
struct alignas(16) ExpertTile {
  int32_t expert;
  int32_t first_slot;
  int32_t slots;
  int32_t first_tile;
};

// The pairs of one call, sorted by expert.
struct ExpertPlan {
  int32_t tile_slots = 0;  // The most in a tile, from TileSlotsFor.
  int32_t* tile_count = nullptr;
  ExpertTile* tiles = nullptr;
  int32_t* slot_of_pair = nullptr;  // -1 for padding, or an expert not held.
};

// At least `rows`, or else 256. It never changes a result.
int32_t TileSlotsFor(int32_t rows);

cudaError_t LaunchRoute(const Queue& queue, Rows logits,
                        const int32_t* row_seats, int32_t top_k,
                        const Routing& routing, Routes routes);

// Writes `plan`, and copies each row of `x` to its slots.
cudaError_t LaunchDispatch(const Queue& queue, const ExpertShape& shape, Rows x,
                           const int32_t* expert_of_pair,
                           const ExpertPlan& plan, PackedSlots inputs);

struct ExpertProduct {
  ExpertPlan plan;
  PackedWeights weights;
  PackedSlots inputs;
  // Gated weights write these slots...
  Gating gating;
  PackedSlots gated;
  // ...and others write these rows, one for each slot.
  Rows results;
};

// Each output is one chain of tensor-core steps, as in LaunchGemm.
cudaError_t LaunchExpertProduct(const Queue& queue,
                                const ExpertProduct& product);

cudaError_t LaunchCombine(const Queue& queue, const MixArgs& args,
                          int32_t top_k, const int32_t* slot_of_pair,
                          Rows results);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_EXPERTS_KERNELS_H_
