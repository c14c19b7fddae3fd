#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vision/kernels.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 256;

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

cudaError_t LaunchPlaceImages(const Queue& queue, const Batch& batch,
                              Rows embeddings) {
  return Launch<PlaceImagesKernel>(queue, {batch.num_rows, kThreads}, batch,
                                   embeddings);
}

}  // namespace baton::kernels::cuda
