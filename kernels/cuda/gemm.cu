// Chooses a tile for GemmKernel. Every tile gives the same bits. Each takes
// under half of an sm_90 multiprocessor's shared memory, which leaves room for
// the next product to fetch its weights.
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_few_rows.h"
#include "kernels/cuda/gemm_kernel.cuh"

namespace baton::kernels::cuda {
namespace {

using Tile8 = GemmTile<32, 8, 2, 1, 128, 9>;
using Tile16 = GemmTile<32, 16, 2, 2, 256, 4>;
using Tile32 = GemmTile<32, 32, 2, 2, 128, 6>;

// Whether one tile holds all the rows, or the weights are so few, as a router's
// are, that all the tiles still run at once.
template <typename Tile>
bool Suits(const Product& product, int blocks_at_once) {
  const int64_t row_tiles = CeilDiv(product.x.rows, Tile::kInputRows);
  return row_tiles <= 1 ||
         row_tiles * CeilDiv(product.weights.rows, Tile::kWeightRows) <=
             blocks_at_once;
}

template <typename Tile>
cudaError_t LaunchTiles(const Queue& queue, const Product& product) {
  const int outputs_per_tile = Tile::kWeightRows / (product.gated ? 2 : 1);
  const unsigned row_tiles = CeilDiv(product.x.rows, Tile::kInputRows);
  const int64_t blocks =
      int64_t{row_tiles} * CeilDiv(product.out.cols, outputs_per_tile);
  return Launch<GemmKernel<Tile>>(queue,
                                  {blocks, Tile::kThreads, Tile::kSharedBytes},
                                  product, row_tiles, outputs_per_tile);
}

}  // namespace

cudaError_t LaunchGemm(const Queue& queue, const Product& product) {
  if (SuitsFewRows(queue, product)) return LaunchFewRows(queue, product);
  if (Suits<Tile8>(product, queue.multiprocessors)) {
    return LaunchTiles<Tile8>(queue, product);
  }
  if (Suits<Tile16>(product, queue.multiprocessors)) {
    return LaunchTiles<Tile16>(queue, product);
  }
  if (Suits<Tile32>(product, 2 * queue.multiprocessors)) {
    // Taller tiles read the inputs less often, if there are enough of them.
    const bool tall = product.weights.rows >= 64 * queue.multiprocessors;
    return tall ? LaunchTiles<GemmTile<64, 32, 2, 2, 128, 4>>(queue, product)
                : LaunchTiles<Tile32>(queue, product);
  }
  return LaunchTiles<GemmTile<128, 64, 4, 1, 64, 4>>(queue, product);
}

}  // namespace baton::kernels::cuda
