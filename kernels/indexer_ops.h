// The indexer of DeepSeek sparse attention: a small cache of its own, from
// which each row picks the tokens that it will attend to.
//
// A token has one index key k. A row has a query q[h] and a weight w[h] for
// each index head, and gives every token up to its own the logit
//
//   sum over h of w[h] * max(q[h] . k, 0) / sqrt(heads * dim).
//
// A layer calls StoreKeys, then Select.
#ifndef BATON_KERNELS_INDEXER_OPS_H_
#define BATON_KERNELS_INDEXER_OPS_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "kernels/batch.h"
#include "kernels/dtype.h"

namespace baton::kernels {

struct IndexerShape {
  int32_t heads = 0;
  int32_t dim = 0;
  int32_t rope_dim = 0;  // The first so many of `dim` are rotated.
  // Whether elements 2i and 2i + 1 turn together, or i and i + rope_dim / 2.
  bool interleaved = false;
  int32_t top_k = 0;
  DType dtype = DType::kFloat32;  // Of the activations.
  // Of keys and queries alike: kNone or kFp8.
  Quantization quantization = Quantization::kNone;
};

// A key or query as it is stored, without its scale.
constexpr int64_t IndexVectorBytes(const IndexerShape& shape) {
  const bool fp8 = shape.quantization == Quantization::kFp8;
  return shape.dim * static_cast<int64_t>(fp8 ? 1 : SizeOf(shape.dtype));
}

constexpr int64_t IndexBytesPerToken(const IndexerShape& shape) {
  const bool fp8 = shape.quantization == Quantization::kFp8;
  return IndexVectorBytes(shape) + (fp8 ? int64_t{sizeof(float)} : 0);
}

// One layer's index keys in the paged pool. A page holds [page_size][dim] keys
// and then, for FP8, [page_size] float32 scales. Slots past a sequence's length
// hold anything, NaN included.
//
// Before a key or query is quantised it is multiplied by an orthonormal
// Hadamard matrix, which spreads outliers and keeps dot products. That is done
// in runs of the largest power of two that divides `dim`. The scale is then the
// largest magnitude over 448.
struct IndexCache {
  void* data = nullptr;  // The layer's region in page 0, aligned to 16 bytes.
  int64_t page_stride_bytes = 0;
  int32_t page_size = 0;  // A multiple of 16.
};

struct IndexKeyArgs {
  Rows keys;  // [rows, dim], as projected.
  // Of the LayerNorm, [dim] each.
  const float* norm_weight = nullptr;
  const float* norm_bias = nullptr;
  float norm_eps = 0;
  // [position][cos, rope_dim / 2 | sin, rope_dim / 2].
  const float* rotations = nullptr;
};

// Both as projected: the ops apply every scale.
struct IndexQueryArgs {
  Rows queries;  // [rows, heads * dim].
  Rows weights;  // [rows, heads], in the activations' type or float32.
  const float* rotations = nullptr;  // As for the keys.
};

// Memory that Select may overwrite, aligned to 256 bytes. Layers can share it.
struct IndexWorkspace {
  void* data = nullptr;
  size_t bytes = 0;
};

// Some consecutive rows of a batch, and what Select's stages pass on for them.
// The arrays are indexed from `first_row`.
struct IndexSlice {
  static constexpr int32_t kMaxRows = 512;

  int32_t first_row = 0;
  int32_t rows = 0;
  void* queries = nullptr;    // [rows][heads][dim], in the keys' format.
  float* weights = nullptr;   // [rows][heads], with all scales but the key's.
  float* logits = nullptr;    // [rows][position], aligned to 16 bytes.
  int64_t logits_stride = 0;  // A multiple of 4.
};

// What Select needs for batches of up to `max_rows` rows whose max_seq_length
// is at most `max_length`: 256 MiB at most, unless 8 rows alone take more.
size_t IndexWorkspaceBytes(const IndexerShape& shape, int32_t max_rows,
                           int32_t max_length);

// The first slice of `batch`: as many rows as fit, which may be none.
IndexSlice FirstIndexSlice(const Batch& batch, const IndexerShape& shape,
                           IndexWorkspace workspace);

class IndexerOps {
 public:
  virtual ~IndexerOps() = default;

  // Why this device cannot run `shape`, naming the config's key; or empty.
  virtual std::string Unsupported(const IndexerShape& shape) const;

  // Norms and rotates each row's key, and stores it at the row's position.
  virtual void StoreKeys(const Batch& batch, const IndexerShape& shape,
                         const IndexKeyArgs& args, const IndexCache& cache) = 0;

  // Fills `selection`, [num_rows][top_k], with each row's positions of highest
  // logit from batch.first_key to its own: ascending, then -1 if there are too
  // few. Among equal logits the lower position wins, and NaN counts as minus
  // infinity. A padding row gets only -1. The size of `workspace` never changes
  // a result; one too small for a single row fails the device.
  void Select(const Batch& batch, const IndexerShape& shape,
              const IndexQueryArgs& args, const IndexCache& cache,
              IndexWorkspace workspace, int32_t* selection);

  // The stages that Select runs on each slice. A row that sees no more than
  // top_k positions takes them all, so the first two may skip it.
  //
  // Rotates and quantises: writes slice.queries and slice.weights.
  virtual void PrepareQueries(const Batch& batch, const IndexerShape& shape,
                              const IndexQueryArgs& args,
                              const IndexSlice& slice) = 0;
  // Writes slice.logits. Those of positions that a row does not see, up to the
  // stride, are left unspecified.
  virtual void Logits(const Batch& batch, const IndexerShape& shape,
                      const IndexCache& cache, const IndexSlice& slice) = 0;
  // Writes the slice's rows of `selection`, which is the whole batch's.
  virtual void TopK(const Batch& batch, int32_t top_k, const IndexSlice& slice,
                    int32_t* selection) = 0;

 private:
  // Fails the device, in stream order or sooner.
  virtual void Fail(const std::string& cause) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_INDEXER_OPS_H_
