// Launchers of the collectives' kernels.
#ifndef BATON_KERNELS_CUDA_COLLECTIVES_KERNELS_H_
#define BATON_KERNELS_CUDA_COLLECTIVES_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/exchange.h"

namespace baton::kernels::cuda {

// A block waits for its fellow on every rank, so all must fit a card at once.
inline constexpr int kMostExchangeBlocks = 64;
inline constexpr int kMostMappedRanks = 16;

// Heads a rank's memory for exchanges, and starts as zeros. Two sets of slots
// follow, each with a slot for every rank.
struct alignas(256) Signals {
  // The last exchange for which a rank's block has written its part here.
  uint64_t arrived[kMostExchangeBlocks][kMostMappedRanks];
  uint64_t finished;  // Exchanges.
  uint32_t finished_blocks;
};

// Host memory through which kernels and the thread that watches them talk.
struct Alarm {
  uint32_t late_rank;  // Set to that rank plus one, at a kernel's deadline.
  uint32_t aborted;    // The device has failed, so waits may end.
  // Exchanges whose messages have been packed for NCCL, and unpacked.
  uint32_t packed;
  uint32_t unpacked;
};

enum class ExchangePhase : uint8_t {
  // Write to the other ranks' slots, wait for them, and read one's own. The two
  // sets of slots take turns.
  kMapped,
  kPack,    // Write to one's own first set of slots.
  kUnpack,  // Read the second.
};

struct Wiring {
  int32_t rank = 0;
  int32_t size = 0;
  int64_t slot_bytes = 0;
  int64_t timeout_ns = 0;
  Alarm* alarm = nullptr;
  Signals* own = nullptr;
  Signals* mapped[kMostMappedRanks] = {};  // By rank, this one included.

  BATON_PORTABLE std::byte* Slot(Signals* memory, int set, int sender) const {
    return reinterpret_cast<std::byte*>(memory + 1) +
           (int64_t{set} * size + sender) * slot_bytes;
  }
};

// Whether its sizes and addresses are aligned as communicator.h asks.
bool SupportsExchange(const Exchange& exchange);

cudaError_t LaunchExchange(const Queue& queue, const Exchange& exchange,
                           const Wiring& wiring, ExchangePhase phase);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_COLLECTIVES_KERNELS_H_
