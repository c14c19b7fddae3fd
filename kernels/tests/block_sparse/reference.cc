#include "kernels/tests/block_sparse/reference.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace baton::kernels::test::reference {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<double> BlockScores(const float* query, const Tensor& keys,
                                int first_key, int position, int block_size) {
  std::vector<double> scores(position / block_size + 1, -kInfinity);
  for (int key = first_key; key <= position; ++key) {
    const double product =
        std::inner_product(query, query + keys.cols, keys[key], 0.0);
    if (product > scores[key / block_size]) scores[key / block_size] = product;
  }
  return scores;
}

std::vector<int32_t> TopBlocks(std::vector<double> scores,
                               const BlockSparseShape& shape) {
  const auto count = static_cast<int32_t>(scores.size());
  std::fill(scores.end() - std::min(count, shape.local_blocks), scores.end(),
            kInfinity);
  std::vector<int32_t> blocks(count);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::sort(blocks, {}, [&](int32_t block) {
    return std::pair(-scores[block], block);
  });
  blocks.resize(std::min(count, shape.top_k));
  std::ranges::sort(blocks);
  blocks.resize(shape.top_k, -1);
  return blocks;
}

}  // namespace baton::kernels::test::reference
