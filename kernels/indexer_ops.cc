#include "kernels/indexer_ops.h"

#include <algorithm>

namespace baton::kernels {
namespace {

constexpr int64_t kWorkspaceBudget = int64_t{256} << 20;
// Rows that share a read of the keys. Slices of whole groups waste none.
constexpr int64_t kRowGroup = 8;
constexpr int64_t kLineBytes = 128;

constexpr int64_t WholeLines(int64_t bytes) {
  return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

// What a row takes of each of a slice's arrays.
struct RowBytes {
  RowBytes(const IndexerShape& shape, int32_t length)
      : logits(WholeLines(length * int64_t{sizeof(float)})),
        queries(WholeLines(shape.heads * IndexVectorBytes(shape))),
        weights(shape.heads * int64_t{sizeof(float)}) {}

  int64_t total() const { return logits + queries + weights; }

  int64_t logits;
  int64_t queries;
  int64_t weights;
};

}  // namespace

size_t IndexWorkspaceBytes(const IndexerShape& shape, int32_t max_rows,
                           int32_t max_length) {
  const int64_t row = RowBytes(shape, max_length).total();
  return std::min(row * std::min(max_rows, IndexSlice::kMaxRows),
                  std::max(kWorkspaceBudget, row * kRowGroup));
}

IndexSlice FirstIndexSlice(const Batch& batch, const IndexerShape& shape,
                           IndexWorkspace workspace) {
  const RowBytes row(shape, batch.max_seq_length);
  int64_t rows =
      std::min<int64_t>(static_cast<int64_t>(workspace.bytes) / row.total(),
                        std::min(batch.num_rows, IndexSlice::kMaxRows));
  if (rows < batch.num_rows && rows > kRowGroup) rows -= rows % kRowGroup;
  auto* logits = static_cast<std::byte*>(workspace.data);
  std::byte* queries = logits + rows * row.logits;
  return {.rows = static_cast<int32_t>(rows),
          .queries = queries,
          .weights = reinterpret_cast<float*>(queries + rows * row.queries),
          .logits = reinterpret_cast<float*>(logits),
          .logits_stride = row.logits / int64_t{sizeof(float)}};
}

std::string IndexerOps::Unsupported(const IndexerShape& shape) const {
  const auto refuse = [](const char* key, int32_t value, const char* need) {
    return std::string(key) + " is " + std::to_string(value) +
           ", and the indexer needs " + need;
  };
  if (shape.heads < 1) return refuse("index_n_heads", shape.heads, "1 or more");
  if (shape.dim < 1) return refuse("index_head_dim", shape.dim, "1 or more");
  if (shape.top_k < 1) return refuse("index_topk", shape.top_k, "1 or more");
  if (shape.rope_dim < 0 || shape.rope_dim > shape.dim ||
      shape.rope_dim % 2 != 0) {
    return refuse("qk_rope_head_dim", shape.rope_dim,
                  "an even number, at most index_head_dim");
  }
  if (shape.quantization == Quantization::kNvFp4) {
    return "index keys cannot be stored as nvfp4";
  }
  return "";
}

void IndexerOps::Select(const Batch& batch, const IndexerShape& shape,
                        const IndexQueryArgs& args, const IndexCache& cache,
                        IndexWorkspace workspace, int32_t* selection) {
  if (batch.num_rows == 0) return;
  if (batch.max_seq_length <= shape.top_k) {
    TopK(batch, shape.top_k, {.rows = batch.num_rows}, selection);
    return;
  }
  IndexSlice slice = FirstIndexSlice(batch, shape, workspace);
  if (slice.rows == 0) {
    Fail("the indexer's workspace of " + std::to_string(workspace.bytes) +
         " bytes cannot hold a row of " + std::to_string(batch.max_seq_length) +
         " positions");
    return;
  }
  for (; slice.first_row < batch.num_rows; slice.first_row += slice.rows) {
    slice.rows = std::min(slice.rows, batch.num_rows - slice.first_row);
    PrepareQueries(batch, shape, args, slice);
    Logits(batch, shape, cache, slice);
    TopK(batch, shape.top_k, slice, selection);
  }
}

}  // namespace baton::kernels
