#include "kernels/block_sparse_ops.h"

namespace baton::kernels {

std::string Impossible(const BlockSparseShape& shape) {
  using std::to_string;
  const std::string needs = "block-sparse attention needs ";
  if (shape.index_heads != shape.kv_heads) {
    return needs + "an index head for each of the " +
           to_string(shape.kv_heads) + " KV heads, not " +
           to_string(shape.index_heads);
  }
  if (shape.index_dim <= 0 || shape.index_dim % 2 != 0) {
    return needs + "an even, positive index head size, not " +
           to_string(shape.index_dim);
  }
  if (shape.block_size <= 0) {
    return needs + "a positive block size, not " + to_string(shape.block_size);
  }
  if (shape.top_k <= 0) {
    return needs + "a positive top-k of blocks, not " + to_string(shape.top_k);
  }
  if (shape.local_blocks < 0 || shape.local_blocks > shape.top_k) {
    return needs + "from 0 to " + to_string(shape.top_k) +
           " local blocks, not " + to_string(shape.local_blocks);
  }
  return "";
}

}  // namespace baton::kernels
