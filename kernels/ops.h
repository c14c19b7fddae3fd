// The operations that a model is made of. cpu/ and cuda/ implement them.
//
// Every pointer is to device memory. A call queues its work on the device's
// one stream and returns. Strides count elements unless named `_bytes`.
// Sums are taken in float32 and rounded once, when stored.
//
// Row invariance: the bits of a row's result depend on that row's inputs
// alone, never on how many rows the call has, which rows stand beside it, how
// its sequence was chunked, the page size or the number of threads.
#ifndef BATON_KERNELS_OPS_H_
#define BATON_KERNELS_OPS_H_

#include <cstdint>
#include <limits>

#include "kernels/batch.h"
#include "kernels/kv_cache.h"
#include "kernels/sampling.h"

namespace baton::kernels {

struct SampleArgs {
  Rows logits;  // float32. Clobbered.
  // For each row of `logits`: the batch row it came from, or -1 for padding,
  // which is skipped.
  const int32_t* batch_rows = nullptr;
  const SampleParams* params = nullptr;
  const LogitBias* biases = nullptr;
  SampleResult* results = nullptr;
  // Whether each token goes into the table, at the position after its row's (0
  // if the result has no token).
  bool stores = true;
  Shortlist shortlist;  // Excludes top_logprobs. Ties go to the lowest column.
  TokenMasks masks;     // Excludes a shortlist.
};

// With g = min(gate, limit) and u = clamp(up, -limit, limit), a gated
// activation is g * sigmoid(alpha * g) * (u + up_offset). The defaults give
// silu(gate) * up; MiniMax-M3 sets all three. NaN passes the limits.
struct Gating {
  float alpha = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;
  // Instead of all that: gelu(gate) * up, with the tanh approximation.
  bool gelu = false;
};

// AddRmsNorm's arguments, for an op that begins with it. Such an op may or may
// not write `scratch`, which stands for the norm's `out` and may be `delta`.
struct NormArgs {
  Rows delta;
  Rows residual;
  const float* weight = nullptr;
  float eps = 0;
  Rows scratch;
};

// An index into an int32 array, and the value to store there.
struct Patch {
  int32_t index;
  int32_t value;
};

class BlockSparseOps;
class CollectiveOps;
class ExpertOps;
class IndexerOps;
class LatentOps;
class RowwiseOps;
class SpeculationOps;
class VisionOps;

class Ops {
 public:
  virtual ~Ops() = default;

  // The ops that only some models need, each family with a header of its own.
  // They follow this file's rules, on the same stream.
  virtual ExpertOps& experts() = 0;
  virtual LatentOps& latent() = 0;
  virtual IndexerOps& indexer() = 0;
  virtual BlockSparseOps& block_sparse() = 0;
  virtual RowwiseOps& rowwise() = 0;
  virtual SpeculationOps& speculation() = 0;
  virtual VisionOps& vision() = 0;
  virtual CollectiveOps& collectives() = 0;

  // target[patch.index] = patch.value. No index occurs twice.
  virtual void Scatter(const Patch* patches, int32_t count,
                       int32_t* target) = 0;

  // Gives each sequence's rows the positions from its length on, then adds
  // its row count to its length, unless it is a drafter's. Precedes every
  // other use of `batch`. Only it and the speculation ops read the lengths.
  virtual void BeginStep(const Batch& batch) = 0;

  // out[row] = embeddings[the table's token at that row's seat and position].
  virtual void Embed(const Batch& batch, const Matrix& embeddings,
                     Rows out) = 0;

  // residual += delta, unless delta.data is null. Then, from the residual as
  // stored, out = residual / sqrt(mean(residual^2) + eps) * weight.
  // `out` may be `delta` or `residual`. For a norm that scales by 1 + weight,
  // add the 1 when loading: the weight is float32, so the result is the same.
  virtual void AddRmsNorm(Rows delta, Rows residual, const float* weight,
                          float eps, Rows out) = 0;

  // out = x * weights^T + bias. `bias` may be null. `out` has the type of `x`
  // or is float32.
  virtual void MatMul(Rows x, const Matrix& weights, const float* bias,
                      Rows out) = 0;

  // With [gate | up] = x * weights^T + bias, rounded to the type of `x`:
  // out = `gating` of them. `bias` may be null. `scratch` has room for
  // [gate | up].
  virtual void GatedMatMul(Rows x, const Matrix& weights, const float* bias,
                           Rows scratch, Rows out, const Gating& gating) = 0;

  // AddRmsNorm, then MatMul or GatedMatMul of its result, with the same bits.
  // `out` overlaps none of the norm's rows.
  virtual void NormAndMatMul(const NormArgs& norm, const Matrix& weights,
                             const float* bias, Rows out) {
    AddRmsNorm(norm.delta, norm.residual, norm.weight, norm.eps, norm.scratch);
    MatMul(norm.scratch, weights, bias, out);
  }
  virtual void NormAndGatedMatMul(const NormArgs& norm, const Matrix& weights,
                                  const float* bias, Rows scratch, Rows out,
                                  const Gating& gating) {
    AddRmsNorm(norm.delta, norm.residual, norm.weight, norm.eps, norm.scratch);
    GatedMatMul(norm.scratch, weights, bias, scratch, out, gating);
  }

  // Norms and rotates queries and keys. Queries are rewritten in place; keys
  // and values go to the cache, if this rank holds their slot.
  virtual void RopeAndStore(const Batch& batch, const RopeArgs& args,
                            const KvCache& cache) = 0;

  // Causal grouped-query attention of each row over its sequence's cache, its
  // own position included, or over the keys that KeysOf gives it. `q` and `out`
  // are [rows, heads * head_dim].
  //
  // Of a dealt cache it sees this rank's keys alone. `log_sums`, unless it has
  // no data, gets what joins such results: see PartialAttention.
  virtual void Attention(const Batch& batch, Rows q, const KvCache& cache,
                         float scale, Rows out, Rows log_sums) = 0;

  // RopeAndStore, then Attention of its queries, which are left unspecified.
  // No sequence attends to a slot that another writes in this step. Slots
  // before a sequence's rows, and the block tables, were written before
  // BeginStep.
  virtual void RopeAndAttend(const Batch& batch, const RopeArgs& args,
                             const KvCache& cache, float scale, Rows out,
                             Rows log_sums) {
    RopeAndStore(batch, args, cache);
    Attention(batch, args.qkv.Columns(0, args.q_heads * cache.head_dim), cache,
              scale, out, log_sums);
  }

  // out[i] = from[indices[i]]; unspecified where the index is negative. Null
  // `indices` copies row for row.
  virtual void GatherRows(Rows from, const int32_t* indices, Rows out) = 0;

  // Picks each row's next token as sampling.h defines.
  virtual void Sample(const Batch& batch, const SampleArgs& args) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_OPS_H_
