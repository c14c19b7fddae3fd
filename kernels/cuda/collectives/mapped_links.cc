// Links over memory that each rank has mapped from all the others (CUDA IPC).
#include <cstring>
#include <vector>

#include "kernels/cuda/collectives/links.h"

namespace baton::kernels::cuda {
namespace {

// What a rank tells the others.
struct Offer {
  char bus_id[32] = {};
  cudaIpcMemHandle_t handle = {};
};

// Unlike a Failure, this leaves the device usable.
std::string ErrorOf(cudaError_t status, const std::string& what) {
  if (status == cudaSuccess) return "";
  cudaGetLastError();
  return what + ": " + cudaGetErrorString(status);
}

// Over PCIe, many ranks that all write to each other are slower than NCCL's
// rings. Only NVLink has atomics between cards.
std::string WhyNotToMap(int device, const Offer& offer, int32_t ranks) {
  const std::string name = std::string("the GPU at ") + offer.bus_id;
  int peer = 0;
  const std::string error =
      ErrorOf(cudaDeviceGetByPCIBusId(&peer, offer.bus_id), name);
  if (!error.empty() || peer == device) return error;
  int reaches = 0;
  int nvlink = 0;
  cudaDeviceGetP2PAttribute(&reaches, cudaDevP2PAttrAccessSupported, device,
                            peer);
  cudaDeviceGetP2PAttribute(&nvlink, cudaDevP2PAttrNativeAtomicSupported,
                            device, peer);
  if (reaches == 0) return "no peer access to " + name;
  return nvlink == 0 && ranks > 2 ? "no NVLink to " + name : "";
}

class MappedLinks final : public CudaLinks {
 public:
  MappedLinks(Backend& backend, const Peers& peers, const LinkOptions& options)
      : CudaLinks(backend, peers, options) {}
  ~MappedLinks() override { Stop(); }

  bool Connect(Peers& peers, std::string& error) {
    Offer offer;
    error = MakeOffer(offer);
    if (!NoRankFailed(peers, options_, error)) return false;
    const std::vector<std::string> offers =
        GatherAll(peers, {reinterpret_cast<const char*>(&offer), sizeof(offer)},
                  options_, error);
    for (int32_t rank = 0; rank < wiring_.size && error.empty(); ++rank) {
      error = Map(rank, offers[rank]);
    }
    if (!NoRankFailed(peers, options_, error)) return false;
    Watch([this] {
      if (const uint32_t late = Read(wiring_.alarm->late_rank); late != 0) {
        Abort(
            DescribeLateRank(static_cast<int32_t>(late) - 1, options_.timeout));
      }
    });
    return true;
  }

  std::string_view name() const override { return "peer-mapped memory"; }

  void Run(const Exchange& exchange) override {
    QueuePhase(exchange, ExchangePhase::kMapped);
  }

 private:
  std::string MakeOffer(Offer& offer) {
    if (std::string error = Allocate(); !error.empty()) return error;
    cudaDeviceGetPCIBusId(offer.bus_id, sizeof(offer.bus_id),
                          backend_.queue.device);
    return ErrorOf(cudaIpcGetMemHandle(&offer.handle, wiring_.own),
                   "offering GPU memory to other processes");
  }

  std::string Map(int32_t rank, const std::string& bytes) {
    wiring_.mapped[rank] = wiring_.own;
    if (rank == wiring_.rank) return "";
    Offer offer;
    if (bytes.size() != sizeof(offer)) return "a rank has another build";
    std::memcpy(&offer, bytes.data(), sizeof(offer));
    std::string error = WhyNotToMap(backend_.queue.device, offer, wiring_.size);
    if (!error.empty()) return error;
    void* memory = nullptr;
    error = ErrorOf(cudaIpcOpenMemHandle(&memory, offer.handle,
                                         cudaIpcMemLazyEnablePeerAccess),
                    "mapping the memory of rank " + std::to_string(rank));
    if (!error.empty()) return error;
    mappings_.emplace_back(memory, cudaIpcCloseMemHandle);
    wiring_.mapped[rank] = static_cast<Signals*>(memory);
    return "";
  }

  std::vector<Buffer> mappings_;
};

}  // namespace

std::unique_ptr<Links> OpenMappedLinks(Backend& backend, Peers& peers,
                                       const LinkOptions& options,
                                       std::string& error) {
  if (!ShareOneHost(peers, options, error)) return nullptr;
  if (peers.size() > kMostMappedRanks) {
    error = "at most " + std::to_string(kMostMappedRanks) +
            " ranks map each other's memory";
    return nullptr;
  }
  auto links = std::make_unique<MappedLinks>(backend, peers, options);
  return links->Connect(peers, error) ? std::move(links) : nullptr;
}

}  // namespace baton::kernels::cuda
