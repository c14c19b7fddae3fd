// The kernels that only move integers and rows about.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void ScatterKernel(const Patch* patches, int32_t count,
                              int32_t* target) {
  EnterKernel();
  const int64_t i = GlobalThread();
  if (i < count) target[patches[i].index] = patches[i].value;
}

// A block for each sequence, and one more for the padding rows.
__global__ void BeginStepKernel(Batch batch) {
  EnterKernel();
  const int seq = blockIdx.x;
  const bool padding = seq == batch.num_seqs;
  const int first = batch.row_starts[seq];
  const int end = padding ? batch.num_rows : batch.row_starts[seq + 1];
  if (first >= end) return;
  const int seat = padding ? -1 : batch.seats[seq];
  const int length =
      padding ? 0 : FirstPosition(batch, batch.table.lengths[seat]);
  for (int row = first + threadIdx.x; row < end; row += kThreads) {
    batch.row_seats[row] = seat;
    batch.row_positions[row] = padding ? 0 : length + row - first;
  }
  __syncthreads();
  if (!padding && batch.look_ahead < 0 && threadIdx.x == 0) {
    batch.table.lengths[seat] = length + end - first;
  }
}

__global__ void EmbedKernel(Batch batch, Rows embeddings, Rows out) {
  EnterKernel();
  const SequenceTable& table = batch.table;
  const int seat = batch.row_seats[blockIdx.x];
  const int position = batch.row_positions[blockIdx.x];
  CopyRow(embeddings,
          seat < 0 ? -1 : table.tokens[seat * table.tokens_stride + position],
          out, blockIdx.x);
}

__global__ void GatherRowsKernel(Rows from, const int32_t* indices, Rows out) {
  EnterKernel();
  const int row = blockIdx.x;
  CopyRow(from, indices == nullptr ? row : indices[row], out, row);
}

// Never launched: its bound tells the host which code the card was given.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__global__ void __launch_bounds__(2 * kWarpSize) MarkerKernel() {}
#else
__global__ void __launch_bounds__(kWarpSize) MarkerKernel() {}
#endif

}  // namespace

cudaError_t FindKernelImage(Queue& queue) {
  cudaFuncAttributes attributes = {};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, MarkerKernel);
  // Code for an earlier card would not wait, whichever card runs it.
  queue.overlap = attributes.ptxVersion >= 90;
  queue.warpgroups = attributes.maxThreadsPerBlock > kWarpSize;
  return status;
}

cudaError_t LaunchScatter(const Queue& queue, const Patch* patches,
                          int32_t count, int32_t* target) {
  return Launch<ScatterKernel>(queue, ThreadForEach(count), patches, count,
                               target);
}

cudaError_t LaunchBeginStep(const Queue& queue, const Batch& batch) {
  return Launch<BeginStepKernel>(queue, {batch.num_seqs + 1, kThreads}, batch);
}

cudaError_t LaunchEmbed(const Queue& queue, const Batch& batch, Rows embeddings,
                        Rows out) {
  return Launch<EmbedKernel>(queue, {batch.num_rows, kThreads}, batch,
                             embeddings, out);
}

cudaError_t LaunchGatherRows(const Queue& queue, Rows from,
                             const int32_t* indices, Rows out) {
  return Launch<GatherRowsKernel>(queue, {out.rows, kThreads}, from, indices,
                                  out);
}

}  // namespace baton::kernels::cuda
