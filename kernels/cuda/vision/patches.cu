// The way into a tower and the way out of it: a block for each row.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vision/kernels.h"
#include "kernels/patch_rules.h"

namespace baton::kernels::cuda::vision {
namespace {

constexpr int kThreads = 128;

__global__ void CutPatchesKernel(Pixels pixels,
                                 const __grid_constant__ PatchFormat format,
                                 PatchGrid grid, int first, Rows out) {
  EnterKernel();
  const PatchPlace place = PlaceOf(grid, first + blockIdx.x);
  for (int col = threadIdx.x; col < out.cols; col += kThreads) {
    RowOf(out, blockIdx.x)[col] =
        ToBFloat16(PatchValue(pixels, format, place, col));
  }
}

__global__ void AddPositionsKernel(PositionTable table, PatchGrid grid,
                                   int first, Rows rows) {
  __shared__ int tap_rows[kMaxPositionTaps];
  __shared__ float tap_weights[kMaxPositionTaps];
  EnterKernel();
  const int taps = CountTaps(table);
  if (threadIdx.x < taps) {
    const PositionTap tap =
        TapOf(table, grid, PlaceOf(grid, first + blockIdx.x), threadIdx.x);
    tap_rows[threadIdx.x] = tap.row;
    tap_weights[threadIdx.x] = tap.weight;
  }
  __syncthreads();
  BFloat16* row = RowOf(rows, blockIdx.x);
  for (int col = threadIdx.x * kChunk; col < rows.cols;
       col += kThreads * kChunk) {
    Floats values = LoadChunk(row + col);
    for (int tap = 0; tap < taps; ++tap) {
      const Floats added =
          LoadChunk(table.rows + int64_t{tap_rows[tap]} * rows.cols + col);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        values.at[i] += tap_weights[tap] * added.at[i];
      }
    }
    StoreChunk(row + col, values);
  }
}

__global__ void PlaceImagesKernel(Batch batch, Rows embeddings) {
  EnterKernel();
  const int row = blockIdx.x;
  const ImageSpan* image = ImageOf(batch, row);
  if (image == nullptr) return;
  CopyRow(batch.image_rows,
          image->first_row + batch.row_positions[row] - image->begin,
          embeddings, row);
}

}  // namespace

cudaError_t LaunchCutPatches(const Queue& queue, const Pixels& pixels,
                             const PatchFormat& format, const PatchGrid& grid,
                             int32_t first, Rows out) {
  return Launch<CutPatchesKernel>(queue, {out.rows, kThreads}, pixels, format,
                                  grid, first, out);
}

cudaError_t LaunchAddPositions(const Queue& queue, const PositionTable& table,
                               const PatchGrid& grid, int32_t first,
                               Rows rows) {
  return Launch<AddPositionsKernel>(queue, {rows.rows, kThreads}, table, grid,
                                    first, rows);
}

cudaError_t LaunchPlaceImages(const Queue& queue, const Batch& batch,
                              Rows embeddings) {
  return Launch<PlaceImagesKernel>(queue, {batch.num_rows, kThreads}, batch,
                                   embeddings);
}

}  // namespace baton::kernels::cuda::vision
