// Multi-head latent attention, always absorbed: queries move into the latent's
// space, attend to the cache as it is stored, and their results move back.
//
// A layer calls Store, AbsorbQueries, Attend and ExpandValues, in that order.
// The rules of ops.h apply.
#ifndef BATON_KERNELS_LATENT_OPS_H_
#define BATON_KERNELS_LATENT_OPS_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "kernels/batch.h"
#include "kernels/dealt_slots.h"
#include "kernels/dtype.h"

namespace baton::kernels {

struct LatentShape {
  int32_t heads = 0;
  int32_t rank = 0;       // kv_lora_rank
  int32_t nope_dim = 0;   // qk_nope_head_dim
  int32_t rope_dim = 0;   // qk_rope_head_dim
  int32_t value_dim = 0;  // v_head_dim
};

// An FP8 token has three parts, each padded with zeros to 16 bytes: the latent
// in E4M3, a float32 scale for each run of this many of its values, and the
// rotated key in bfloat16. Scales are powers of two, so a stored value is
// exactly a bfloat16.
inline constexpr int32_t kLatentScaleGroup = 128;

constexpr int32_t LatentScalesOffset(int32_t rank) {
  return (rank + 15) / 16 * 16;
}

constexpr int32_t LatentRopeOffset(int32_t rank) {
  const int32_t scales = (rank + kLatentScaleGroup - 1) / kLatentScaleGroup;
  return LatentScalesOffset(rank) + (scales + 3) / 4 * 16;
}

// Any other token is [latent | rotated key] in the activations' type.
constexpr int32_t LatentBytesPerToken(int32_t rank, int32_t rope_dim,
                                      DType dtype, Quantization quantization) {
  return quantization == Quantization::kNone
             ? (rank + rope_dim) * static_cast<int32_t>(SizeOf(dtype))
             : LatentRopeOffset(rank) + (rope_dim + 7) / 8 * 16;
}
static_assert(LatentBytesPerToken(512, 64, DType::kBFloat16,
                                  Quantization::kFp8) == 656);

// One layer's latents in the paged pool. Within a page, token follows token.
// Slots past a sequence's length hold anything, NaN included.
struct LatentCache {
  void* data = nullptr;           // The layer's region in page 0.
  DType dtype = DType::kFloat32;  // Of the activations.
  Quantization quantization = Quantization::kNone;  // Or kFp8.
  int64_t page_stride_bytes = 0;
  int32_t page_size = 0;  // A multiple of 16.
  int32_t rank = 0;
  int32_t rope_dim = 0;
  DealtSlots dealt;  // `page_size` counts this rank's own.
};

struct LatentRope {
  // [position][cos, rope_dim / 2 | sin, rope_dim / 2].
  const float* rotations = nullptr;
  // Whether pair i is elements 2i and 2i + 1, or i and i + rope_dim / 2.
  // Either way they stay where they are.
  bool interleaved = true;
};

struct LatentStoreArgs {
  Rows latents;                 // [rows, rank + rope_dim]. Not changed.
  const float* norm = nullptr;  // RMS-norm weights, [rank].
  float norm_eps = 0;
  LatentRope rope;
};

struct LatentAttendArgs {
  Rows q;    // [rows, heads * (rank + rope_dim)], from AbsorbQueries.
  Rows out;  // [rows, heads * rank]
  float scale = 0;

  // Null for dense attention. Otherwise [rows, top_k]: positions in the row's
  // sequence, none past its own, ascending, at least one, then -1 as padding.
  const int32_t* selection = nullptr;
  int64_t selection_stride = 0;
  int32_t top_k = 0;
  // With a dealt cache, the selection and these are as KeepOwnKeys left them.
  const int32_t* own_counts = nullptr;

  Rows log_sums;  // As for Ops::Attention.

  // Of WorkspaceBytes for this shape and at least this many rows, aligned to
  // 256 bytes. Its contents matter neither before the call nor after.
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

class LatentOps {
 public:
  virtual ~LatentOps() = default;

  // Why this device cannot run such a layer, naming the value; or empty.
  virtual std::string Unsupported(const LatentShape& shape,
                                  Quantization quantization) const = 0;

  // For Attend. It does not depend on the context's length, and may be 0.
  virtual size_t WorkspaceBytes(const LatentShape& shape,
                                int32_t max_rows) const = 0;

  // Norms each row's latent, rotates its key, and puts both in the cache if
  // this rank holds their slot.
  virtual void Store(const Batch& batch, const LatentStoreArgs& args,
                     const LatentCache& cache) = 0;

  // `up` is kv_b_proj as published: [heads * (nope_dim + value_dim), rank],
  // each head's key rows before its value rows.
  //
  // Turns each head's [nope | rope] in `q` into [nope * key rows | rotated
  // rope] in `out`, which is [rows, heads * (rank + rope_dim)].
  virtual void AbsorbQueries(const Batch& batch, const LatentShape& shape,
                             Rows q, const Matrix& up, const LatentRope& rope,
                             Rows out) = 0;

  // Rewrites `selection`, [rows][top_k] as IndexerOps::Select gives it, so that
  // each row starts with the own slots of the positions that `dealt` owns.
  // `counts`, [rows], gets how many those are, which may be none.
  virtual void KeepOwnKeys(int32_t rows, const DealtSlots& dealt,
                           int32_t* selection, int32_t top_k,
                           int32_t* counts) = 0;

  // Attention of every head of a row over the same cached tokens: the selected
  // ones, or all up to its own. A token is the key, and its latent the value.
  virtual void Attend(const Batch& batch, const LatentAttendArgs& args,
                      const LatentCache& cache) = 0;

  // For each head, out = x * value rows^T. `x` is [rows, heads * rank] and
  // `out` is [rows, heads * value_dim].
  virtual void ExpandValues(const LatentShape& shape, Rows x, const Matrix& up,
                            Rows out) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_LATENT_OPS_H_
