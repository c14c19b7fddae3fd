// Block-sparse attention, as in MiniMax-M3. Block b is the positions from
// b * block_size on, whatever the page size. Each row attends to a few blocks,
// chosen for each KV head by an index query against one index key a token.
//
// A layer calls, in this order:
//   Ops::RopeAndStore  on [queries | keys | values] and its KvCache
//   Ops::RopeAndStore  on [index queries | index key] and its index keys: a
//                      KvCache with one head and `keys_only`, neither in
//                      NVFP4 nor dealt
//   SelectBlocks, Attention
//
// Both ops work within the device's own fixed workspace, at any context length.
#ifndef BATON_KERNELS_BLOCK_SPARSE_OPS_H_
#define BATON_KERNELS_BLOCK_SPARSE_OPS_H_

#include <cstdint>
#include <string>

#include "kernels/batch.h"
#include "kernels/kv_cache.h"

namespace baton::kernels {

constexpr int64_t BlockIndexBytesPerToken(int32_t index_dim, DType dtype,
                                          Quantization quantization) {
  return BytesOfVector(index_dim, dtype, quantization).total();
}

struct BlockSparseShape {
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  int32_t index_heads = 0;
  int32_t index_dim = 0;
  int32_t block_size = 0;
  int32_t top_k = 0;  // Blocks, the local ones included.
  int32_t local_blocks = 0;
};

// The blocks that each row attends to.
struct BlockSelection {
  // [row][kv head][top_k], ascending and padded with -1.
  int32_t* blocks = nullptr;
  int64_t stride = 0;  // From row to row.
  int32_t block_size = 0;
  int32_t top_k = 0;
};

BATON_PORTABLE int32_t* BlocksOf(const BlockSelection& selection, int32_t row,
                                 int32_t head) {
  return selection.blocks + row * selection.stride +
         int64_t{head} * selection.top_k;
}

class BlockSparseOps {
 public:
  virtual ~BlockSparseOps() = default;

  // Why this device cannot run `shape`, naming the value; or empty.
  virtual std::string Unsupported(const BlockSparseShape& shape) const = 0;

  // `queries` is [rows, kv heads * index_dim]. A block's score is the largest
  // product of the query with a key of the block that the row may see; NaN
  // counts as minus infinity. Of the blocks up to the row's own, selects the
  // last `local_blocks` and then the highest scores, top_k in all if there are
  // as many. Of equal scores the earlier block wins. A padding row selects
  // nothing.
  virtual void SelectBlocks(const Batch& batch, Rows queries,
                            const KvCache& index_keys, int32_t local_blocks,
                            const BlockSelection& selection) = 0;

  // As Ops::Attention, over the selected blocks alone. None of them lies past
  // the row's own.
  virtual void Attention(const Batch& batch, Rows q, const KvCache& cache,
                         const BlockSelection& selection, float scale, Rows out,
                         Rows log_sums) = 0;
};

// What no device can run.
std::string Impossible(const BlockSparseShape& shape);

}  // namespace baton::kernels

#endif  // BATON_KERNELS_BLOCK_SPARSE_OPS_H_
