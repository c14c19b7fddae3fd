// Latent attention on sm_90a, dense or sparse. A block stays resident, claims
// the items of plan.h, and gives each of its four warpgroups one job.
#include "kernels/cuda/latent/pipeline.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/latent_format.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/latent/loader.cuh"
#include "kernels/cuda/latent/scorer.cuh"
#include "kernels/cuda/latent/summer.cuh"
#endif

namespace baton::kernels::cuda {
namespace latent {
namespace {

constexpr int kThreads = 4 * kGroupThreads;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__global__ void __launch_bounds__(kThreads, 1)
    LatentAttentionKernel(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(1024) char latent_tiles[];
  auto& shared = *reinterpret_cast<Shared*>(latent_tiles);
  EnterKernel();
  // The shuffle tells the compiler that a warp's lanes agree. The four groups'
  // registers come to what the block started with.
  const int group = __shfl_sync(kWholeWarp, threadIdx.x / kGroupThreads, 0);
  if (group < 2) {
    TakeRegisters<184>();
    RunSummer(problem, shared, group);
  } else if (group == 2) {
    GiveUpRegisters<72>();
    RunScorer(problem, shared);
  } else {
    GiveUpRegisters<72>();
    if (problem.cache.quantization == Quantization::kFp8) {
      RunLoader<Fp8Keys>(problem, shared);
    } else {
      RunLoader<BFloat16Keys>(problem, shared);
    }
  }
}
#else
// Never launched.
__global__ void __launch_bounds__(kWarpSize)
    LatentAttentionKernel(const __grid_constant__ Problem) {}
#endif

}  // namespace
}  // namespace latent

cudaError_t LaunchWarpgroupLatentAttention(const Queue& queue,
                                           const Batch& batch,
                                           const LatentAttendArgs& args,
                                           const LatentCache& cache) {
  const latent::Problem problem =
      latent::MakeProblem(queue, batch, args, cache);
  cudaError_t status = latent::LaunchPlan(queue, problem);
  if (status != cudaSuccess) return status;
  status = Launch<latent::LatentAttentionKernel>(
      queue, {problem.blocks, latent::kThreads, sizeof(latent::Shared)},
      problem);
  const int max_keys = MostLatentKeys(args, cache, batch.max_seq_length);
  if (status != cudaSuccess || max_keys <= latent::kMinSegmentKeys) {
    return status;
  }
  return latent::LaunchFold(queue, problem);
}

}  // namespace baton::kernels::cuda
