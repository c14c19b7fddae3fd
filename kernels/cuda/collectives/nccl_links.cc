// Links through NCCL. Its own order of summing varies with a message's size, so
// it only carries messages, which a kernel packs and another unpacks or sums.
#include <cstring>
#include <future>
#include <mutex>
#include <utility>

#include "kernels/cuda/collectives/links.h"
#include "kernels/cuda/collectives/nccl_library.h"

namespace baton::kernels::cuda {
namespace {

std::string ErrorOf(ncclResult_t result) {
  return result == ncclSuccess
             ? ""
             : std::string("NCCL: ") + Nccl().error_string(result);
}

// For a call that has no deadline of its own: one that is late is left behind.
template <typename Call>
auto Detach(int device, Call call) {
  std::packaged_task<decltype(call())()> task([=] {
    cudaSetDevice(device);
    return call();
  });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

// Sends `bytes` of the first set's slots to ranks [first, first + count), and
// receives theirs in the second.
ncclResult_t Post(ncclComm_t handle, const Wiring& wiring, int32_t first,
                  int32_t count, size_t bytes, cudaStream_t stream) {
  ncclResult_t result = Nccl().group_start();
  const auto keep = [&](ncclResult_t next) {
    if (result == ncclSuccess) result = next;
  };
  for (int32_t rank = first; rank < first + count; ++rank) {
    if (rank == wiring.rank) continue;
    keep(Nccl().send(wiring.Slot(wiring.own, 0, rank), bytes, ncclUint8, rank,
                     handle, stream));
    keep(Nccl().receive(wiring.Slot(wiring.own, 1, rank), bytes, ncclUint8,
                        rank, handle, stream));
  }
  keep(Nccl().group_end());
  return result;
}

class NcclLinks final : public CudaLinks {
 public:
  NcclLinks(Backend& backend, const Peers& peers, const LinkOptions& options)
      : CudaLinks(backend, peers, options) {}

  ~NcclLinks() override {
    Stop();
    Close();
    if (closed_.valid()) closed_.wait_for(options_.timeout);
  }

  bool Connect(Peers& peers, std::string& error) {
    ncclUniqueId id = {};
    error = Nccl().error;
    if (error.empty()) error = Allocate();
    if (error.empty() && peers.rank() == 0) {
      error = ErrorOf(Nccl().get_unique_id(&id));
    }
    if (!NoRankFailed(peers, options_, error)) return false;
    const std::vector<std::string> ids =
        GatherAll(peers, {id.internal, sizeof(id.internal)}, options_, error);
    if (ids.empty()) return false;
    ids[0].copy(id.internal, sizeof(id.internal));
    error = Initialize(id);
    if (!NoRankFailed(peers, options_, error)) return false;
    Watch([this] { Look(); });
    return true;
  }

  std::string_view name() const override { return "NCCL"; }

  void Run(const Exchange& exchange) override {
    QueuePhase(exchange, ExchangePhase::kPack);
    {
      const std::lock_guard lock(mutex_);
      if (!backend_.Ready()) return;
      const std::string error = ErrorOf(
          Post(handle_, wiring_, wiring_.rank / exchange.team * exchange.team,
               exchange.team, size_t{1} * exchange.rows * exchange.width,
               backend_.queue.stream));
      if (!error.empty()) return Abort(error);
    }
    // NCCL's kernel knows nothing of overlapping its neighbours.
    const bool overlap = std::exchange(backend_.queue.overlap, false);
    QueuePhase(exchange, ExchangePhase::kUnpack);
    backend_.queue.overlap = overlap;
  }

 private:
  // NCCL connects two ranks when they first exchange something, which takes far
  // longer than a collective may.
  std::string Initialize(const ncclUniqueId& id) {
    auto joined = Detach(
        backend_.queue.device,
        [id, wiring = wiring_, stream = backend_.queue.stream] {
          ncclComm_t handle = nullptr;
          ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
          config.blocking = 1;
          ncclResult_t result =
              Nccl().init(&handle, wiring.size, id, wiring.rank, &config);
          if (result != ncclSuccess) return std::pair(ncclComm_t{}, result);
          result =
              Post(handle, wiring, 0, wiring.size, wiring.slot_bytes, stream);
          cudaStreamSynchronize(stream);
          return std::pair(handle, result);
        });
    if (joined.wait_for(options_.start_timeout) != std::future_status::ready) {
      Abort("NCCL did not connect the ranks in time");
      return backend_.failure.message();
    }
    const auto [handle, result] = joined.get();
    handle_ = handle;
    return result == ncclSuccess
               ? ""
               : ErrorOf(result) + "; NCCL_DEBUG=WARN shows why";
  }

  // NCCL's kernels wait for ever, so the deadline is kept here.
  void Look() {
    if (handle_ == nullptr) return;
    Alarm& alarm = *wiring_.alarm;
    const uint32_t unpacked = Read(alarm.unpacked);
    const bool stuck = std::exchange(last_unpacked_, unpacked) == unpacked &&
                       Read(alarm.packed) != unpacked;
    stuck_for_ = stuck ? stuck_for_ + kWatchInterval : kWatchInterval * 0;
    if (stuck_for_ > options_.timeout) {
      Abort(DescribeLateRank(-1, options_.timeout));
    }
    ncclResult_t state = ncclSuccess;
    Nccl().async_error(handle_, &state);
    if (state != ncclSuccess && state != ncclInProgress) Abort(ErrorOf(state));
    if (Read(alarm.aborted) != 0) Close();
  }

  // Its kernels end at once, but the call returns only when the graphs that
  // hold them are gone.
  void Close() {
    if (handle_ == nullptr) return;
    // A call that has not returned by then waits for the GPU, and so for this.
    const std::unique_lock lock(mutex_, std::chrono::seconds(1));
    closed_ =
        Detach(backend_.queue.device,
               [handle = handle_.exchange(nullptr)] { Nccl().abort(handle); });
  }

  std::timed_mutex mutex_;  // Held while posting.
  std::atomic<ncclComm_t> handle_ = nullptr;
  // These are the watcher's, until it stops.
  uint32_t last_unpacked_ = 0;
  std::chrono::milliseconds stuck_for_{0};
  std::future<void> closed_;
};

}  // namespace

std::unique_ptr<Links> OpenNcclLinks(Backend& backend, Peers& peers,
                                     const LinkOptions& options,
                                     std::string& error) {
  auto links = std::make_unique<NcclLinks>(backend, peers, options);
  return links->Connect(peers, error) ? std::move(links) : nullptr;
}

}  // namespace baton::kernels::cuda
