// Chooses a tile for GemmKernel. Every tile gives the same bits. Each takes
// under half of an sm_90 multiprocessor's shared memory, which leaves room for
// the next product to fetch its weights.
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_kernel.cuh"

namespace baton::kernels::cuda {
namespace {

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
  const int rows = product.x.rows;
  if (rows <= 8) {
    return LaunchTiles<GemmTile<32, 8, 2, 1, 128, 9>>(queue, product);
  }
  if (rows <= 16) {
    return LaunchTiles<GemmTile<32, 16, 2, 2, 256, 4>>(queue, product);
  }
  if (rows <= 32) {
    // Taller tiles read the inputs less often, if there are enough of them.
    const bool tall = product.weights.rows >= 64 * queue.multiprocessors;
    return tall ? LaunchTiles<GemmTile<64, 32, 2, 2, 128, 4>>(queue, product)
                : LaunchTiles<GemmTile<32, 32, 2, 2, 128, 6>>(queue, product);
  }
  return LaunchTiles<GemmTile<128, 64, 4, 1, 64, 4>>(queue, product);
}

}  // namespace baton::kernels::cuda
