// What the families of ops share on the CPU.
#ifndef BATON_KERNELS_CPU_BACKEND_H_
#define BATON_KERNELS_CPU_BACKEND_H_

#include <memory>
#include <utility>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/stream.h"

namespace baton::kernels::cpu {

using Recording = std::vector<Stream::Work>;

// Used as its Device is.
struct Backend {
  explicit Backend(int threads) : context(threads) {}

  // Every op goes through here, so that a graph can record it.
  void Queue(Stream::Work work) {
    if (recording != nullptr) {
      recording->push_back(std::move(work));
    } else {
      stream.Push(std::move(work));
    }
  }

  std::shared_ptr<Recording> recording;  // Set during Capture.
  Context context;                       // For the stream's thread alone.
  Stream stream;                         // Last, so that it stops first.
};

// `backend` outlives the result. Queued work may outlive it, so must not refer
// to it.
std::unique_ptr<ExpertOps> MakeExpertOps(Backend& backend);
std::unique_ptr<LatentOps> MakeLatentOps(Backend& backend);
std::unique_ptr<IndexerOps> MakeIndexerOps(Backend& backend);
std::unique_ptr<BlockSparseOps> MakeBlockSparseOps(Backend& backend);
std::unique_ptr<RowwiseOps> MakeRowwiseOps(Backend& backend);
std::unique_ptr<SpeculationOps> MakeSpeculationOps(Backend& backend);
std::unique_ptr<VisionOps> MakeVisionOps(Backend& backend);
std::unique_ptr<CollectiveOps> MakeCollectiveOps(Backend& backend);

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_BACKEND_H_
