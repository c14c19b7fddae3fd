// What links over mapped memory and over NCCL have in common.
#ifndef BATON_KERNELS_CUDA_COLLECTIVES_LINKS_H_
#define BATON_KERNELS_CUDA_COLLECTIVES_LINKS_H_

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "kernels/collective_ops.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/collectives/kernels.h"

namespace baton::kernels::cuda {

class CudaLinks : public Links {
 public:
  void Abort(const std::string& cause) final;

 protected:
  static constexpr std::chrono::milliseconds kWatchInterval{20};

  CudaLinks(Backend& backend, const Peers& peers, const LinkOptions& options);

  // Returns why the slots cannot be had; or empty.
  std::string Allocate();
  // Calls `look` at every interval, on a thread of its own, until Stop.
  void Watch(std::function<void()> look);
  // Waits for queued work, which the deadlines bound, and ends the watch.
  void Stop();

  void QueuePhase(const Exchange& exchange, ExchangePhase phase);
  // One of the Alarm's words.
  static uint32_t Read(uint32_t& word) { return std::atomic_ref(word).load(); }

  Backend& backend_;
  const LinkOptions options_;
  Wiring wiring_;

 private:
  Buffer memory_;
  Buffer alarm_;
  std::jthread watcher_;
};

// As CollectiveOps::MapMemory and OpenFallback.
std::unique_ptr<Links> OpenMappedLinks(Backend& backend, Peers& peers,
                                       const LinkOptions& options,
                                       std::string& error);
std::unique_ptr<Links> OpenNcclLinks(Backend& backend, Peers& peers,
                                     const LinkOptions& options,
                                     std::string& error);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_COLLECTIVES_LINKS_H_
