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

#include <cstddef>
#include <cstdint>

#include "kernels/dtype.h"
#include "kernels/sampling.h"

namespace baton::kernels {

// A row-major matrix of activations.
struct Rows {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int32_t rows = 0;
  int32_t cols = 0;
  int64_t stride = 0;

  Rows First(int32_t count) const { return {data, dtype, count, cols, stride}; }
  Rows Columns(int32_t first, int32_t count) const {
    return {static_cast<std::byte*>(data) + first * SizeOf(dtype), dtype, rows,
            count, stride};
  }
};

// Weights of shape [outputs, inputs], in whatever form the device that loaded
// them prefers.
class Matrix {
 public:
  Matrix(int32_t rows, int32_t cols) : rows_(rows), cols_(cols) {}
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  virtual ~Matrix() = default;

  int32_t rows() const { return rows_; }
  int32_t cols() const { return cols_; }

 private:
  int32_t rows_;
  int32_t cols_;
};

// What the device remembers of each running sequence, indexed by its seat.
// Because it lives there, a step can be queued before the previous one has
// produced its tokens.
struct SequenceTable {
  int32_t* tokens = nullptr;  // [seat][position], prompt and output.
  int64_t tokens_stride = 0;
  int32_t* pages = nullptr;  // [seat][position / page size], the block table.
  int64_t pages_stride = 0;
  int32_t* lengths = nullptr;  // [seat], positions already in the cache.
};

// One ragged step: each sequence brings any number of consecutive positions.
//
// A batch may be padded so that one captured graph serves several sizes. A
// padding sequence has no rows, and its seat is not read. Padding rows are
// those from row_starts[num_seqs] on: their activations are unspecified, and
// they touch neither the cache nor the table.
struct Batch {
  int32_t num_seqs = 0;
  int32_t num_rows = 0;
  // Upper bounds for sizing launches. They never change a result.
  int32_t max_seq_rows = 0;
  int32_t max_seq_length = 0;  // Including this step's rows.

  SequenceTable table;
  const int32_t* seats = nullptr;       // [num_seqs], all different.
  const int32_t* row_starts = nullptr;  // [num_seqs + 1], ascending from 0.

  // Written by BeginStep, [num_rows] each. A padding row has seat -1.
  int32_t* row_seats = nullptr;
  int32_t* row_positions = nullptr;
};

// One layer's keys and values in the paged pool. Within a page they are laid
// out as [2: keys, values][kv_heads][page_size][head_dim]. Slots past a
// sequence's length hold anything, NaN included.
struct KvCache {
  void* data = nullptr;  // The layer's region in page 0.
  DType dtype = DType::kFloat32;
  int64_t page_stride_bytes = 0;
  int32_t page_size = 0;  // A multiple of 16.
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
};

struct RopeArgs {
  // [queries | keys | values] of each row, head by head.
  Rows qkv;
  int32_t q_heads = 0;
  // RMS-norm weights for each query and key head, [head_dim]; or both null.
  const float* q_norm = nullptr;
  const float* k_norm = nullptr;
  float norm_eps = 0;
  // [position][cos, head_dim / 2 | sin, head_dim / 2]. Element i of a head is
  // paired with element i + head_dim / 2.
  const float* rotations = nullptr;
};

struct SampleArgs {
  Rows logits;  // float32. Clobbered.
  // For each row of `logits`: the batch row it came from, or -1 for padding,
  // which is skipped.
  const int32_t* batch_rows = nullptr;
  const SampleParams* params = nullptr;
  const LogitBias* biases = nullptr;
  SampleResult* results = nullptr;
};

// An index into an int32 array, and the value to store there.
struct Patch {
  int32_t index;
  int32_t value;
};

class Ops {
 public:
  virtual ~Ops() = default;

  // target[patch.index] = patch.value. No index occurs twice.
  virtual void Scatter(const Patch* patches, int32_t count,
                       int32_t* target) = 0;

  // Gives each sequence's rows the positions from its length on, then adds
  // its row count to its length. Precedes every other use of `batch`.
  virtual void BeginStep(const Batch& batch) = 0;

  // out[row] = embeddings[the table's token at that row's seat and position].
  virtual void Embed(const Batch& batch, const Matrix& embeddings,
                     Rows out) = 0;

  // residual += delta, unless delta.data is null. Then, from the residual as
  // stored, out = residual / sqrt(mean(residual^2) + eps) * weight.
  // `out` may be `delta`.
  virtual void AddRmsNorm(Rows delta, Rows residual, const float* weight,
                          float eps, Rows out) = 0;

  // out = x * weights^T + bias. `bias` may be null. `out` has the type of `x`
  // or is float32.
  virtual void MatMul(Rows x, const Matrix& weights, const float* bias,
                      Rows out) = 0;

  // With [gate | up] = x * weights^T + bias, rounded to the type of `x`:
  // out = silu(gate) * up. `bias` may be null. `scratch` has room for
  // [gate | up].
  virtual void GatedMatMul(Rows x, const Matrix& weights, const float* bias,
                           Rows scratch, Rows out) = 0;

  // Norms and rotates queries and keys. Queries are rewritten in place; keys
  // and values go to the cache.
  virtual void RopeAndStore(const Batch& batch, const RopeArgs& args,
                            const KvCache& cache) = 0;

  // Causal grouped-query attention of each row over its sequence's cache, its
  // own position included. `q` and `out` are [rows, heads * head_dim].
  virtual void Attention(const Batch& batch, Rows q, const KvCache& cache,
                         float scale, Rows out) = 0;

  // out[i] = from[indices[i]]; unspecified where the index is negative.
  virtual void GatherRows(Rows from, const int32_t* indices, Rows out) = 0;

  // Picks each row's next token as sampling.h defines, and stores it in the
  // table at the position after the row's (0 if the result has no token).
  virtual void Sample(const Batch& batch, const SampleArgs& args) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_OPS_H_
