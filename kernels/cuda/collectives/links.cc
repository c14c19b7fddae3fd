#include "kernels/cuda/collectives/links.h"

#include <utility>

namespace baton::kernels::cuda {

CudaLinks::CudaLinks(Backend& backend, const Peers& peers,
                     const LinkOptions& options)
    : backend_(backend),
      options_(options),
      wiring_{.rank = peers.rank(),
              .size = peers.size(),
              .slot_bytes = options.slot_bytes,
              .timeout_ns = std::chrono::nanoseconds(options.timeout).count()} {
}

std::string CudaLinks::Allocate() {
  if (!backend_.Ready()) return backend_.failure.message();
  memory_ =
      AllocateOnDevice(sizeof(Signals) + wiring_.slot_bytes * 2 * wiring_.size);
  alarm_ = AllocatePinned(sizeof(Alarm));
  if (!memory_ || !alarm_) return "no memory is left for the collectives";
  wiring_.own = static_cast<Signals*>(memory_.get());
  wiring_.alarm = new (alarm_.get()) Alarm{};
  // Before any other rank hears of it.
  cudaStream_t stream = backend_.queue.stream;
  backend_.failure.Check(
      cudaMemsetAsync(wiring_.own, 0, sizeof(Signals), stream),
      "clearing the collectives' memory");
  backend_.failure.Check(cudaStreamSynchronize(stream), "running on the GPU");
  return backend_.failure.message();
}

void CudaLinks::Watch(std::function<void()> look) {
  watcher_ =
      std::jthread([look = std::move(look)](const std::stop_token& stop) {
        for (; !stop.stop_requested();
             std::this_thread::sleep_for(kWatchInterval)) {
          look();
        }
      });
}

void CudaLinks::Stop() {
  cudaSetDevice(backend_.queue.device);
  cudaStreamSynchronize(backend_.queue.stream);
  watcher_ = {};
}

void CudaLinks::QueuePhase(const Exchange& exchange, ExchangePhase phase) {
  backend_.Run("A collective", SupportsExchange(exchange), [&] {
    return LaunchExchange(backend_.queue, exchange, wiring_, phase);
  });
}

void CudaLinks::Abort(const std::string& cause) {
  backend_.failure.Set(cause);
  std::atomic_ref(wiring_.alarm->aborted).store(1);
}

}  // namespace baton::kernels::cuda
