// What the families of ops share on a GPU.
#ifndef BATON_KERNELS_CUDA_BACKEND_H_
#define BATON_KERNELS_CUDA_BACKEND_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kernels/cuda/matrix_store.h"
#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

// Used as its Device is.
struct Backend {
  // Selects the device, since callers may change threads. False after any
  // failure.
  bool Ready() const {
    return failure.Check(cudaSetDevice(queue.device), "selecting the GPU") &&
           failure.ok();
  }

  // Every op goes through here. `launch` returns a cudaError_t.
  template <typename Launcher>
  void Run(std::string_view op, bool well_formed, const Launcher& launch) {
    if (!well_formed) {
      failure.Set(std::string(op) +
                  " on CUDA needs bfloat16 activations, supported sizes, "
                  "and rows and weights that are aligned to 16 bytes");
    }
    if (Ready()) failure.Check(launch(), op);
  }

  mutable Failure failure;
  DeviceInfo info;
  Queue queue;
  MatrixStore matrices{queue, failure};
  Scratch scratch;  // Empty until Device::Prepare.
  // Changes whenever the batch on the device may have, so that a work list
  // made at the same count can be used again.
  uint64_t batches = 0;
};

// `backend` outlives the result.
std::unique_ptr<ExpertOps> MakeExpertOps(Backend& backend);
std::unique_ptr<LatentOps> MakeLatentOps(Backend& backend);
std::unique_ptr<IndexerOps> MakeIndexerOps(Backend& backend);
std::unique_ptr<BlockSparseOps> MakeBlockSparseOps(Backend& backend);
std::unique_ptr<RowwiseOps> MakeRowwiseOps(Backend& backend);
std::unique_ptr<SpeculationOps> MakeSpeculationOps(Backend& backend);
std::unique_ptr<VisionOps> MakeVisionOps(Backend& backend);
std::unique_ptr<CollectiveOps> MakeCollectiveOps(Backend& backend);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_BACKEND_H_
