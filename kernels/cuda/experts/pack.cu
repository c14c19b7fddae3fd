// Rearranges an expert's matrix as PackedWeights. A thread takes one chunk.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {
namespace {

// The matrix's row for a line, counted through all panels; or -1 for padding.
__device__ int RowOfLine(int line, int rows, bool gated) {
  const int warp = line / 16;
  const int half = line % 16 / 8;
  const int outputs = gated ? rows / 2 : rows;
  const int output = gated ? warp * 8 + line % 8
                           : warp * 16 + line % 8 / 2 * 4 + half * 2 + line % 2;
  if (output >= outputs) return -1;
  return gated ? half * outputs + output : output;
}

__global__ void PackExpertKernel(Rows from, PackedWeights to, int32_t expert) {
  EnterKernel();
  const int chunk = threadIdx.x % kLineChunks;
  const int64_t lines_before = GlobalThread() / kLineChunks;
  const int line = lines_before % kPanelLines;
  const int64_t steps_before = lines_before / kPanelLines;
  const int panel = steps_before / to.steps;
  const int col = steps_before % to.steps * kLineCols + chunk * kChunk;
  const int row = RowOfLine(panel * kPanelLines + line, from.rows, to.gated);
  uint4 bits = {};
  if (row >= 0 && col < from.cols) {
    bits = *reinterpret_cast<const uint4*>(RowOf(from, row) + col);
  }
  *reinterpret_cast<uint4*>(to.data + expert * to.expert_bytes() +
                            steps_before * kPanelStepBytes +
                            OffsetInLines(line, chunk)) = bits;
}

}  // namespace

cudaError_t LaunchPackExpert(const Queue& queue, Rows from,
                             const PackedWeights& to, int32_t expert) {
  // A panel's step is a whole number of blocks, so no thread is spare.
  return Launch<PackExpertKernel>(
      queue, ThreadForEach(to.expert_bytes() / kChunkBytes), from, to, expert);
}

}  // namespace baton::kernels::cuda
