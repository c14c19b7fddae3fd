// An exchange over mapped memory, or either end of one over NCCL.
//
// A thread sends and receives the same units of every message, on every rank,
// so a block needs only its fellows and an exchange may work in place. A rank
// that begins exchange n + 2 has seen every other begin n + 1, and so finish
// reading the slots of n. The count is kept on the device, for graphs.
#include <algorithm>
#include <type_traits>

#include "kernels/cuda/collectives/meet.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 512;

// A unit of a message, and of the rows that it stands for.
struct Place {
  int offset;
  int row;
  int byte;
};

template <typename Unit>
__device__ Unit& UnitAt(std::byte* base, int64_t offset) {
  return *reinterpret_cast<Unit*>(base + offset);
}

template <typename Unit, typename Body>
__device__ void ForOwnUnits(const Exchange& exchange, const Body& body) {
  constexpr int kBytes = sizeof(Unit);
  const int end = exchange.rows * exchange.width;
  for (int offset = static_cast<int>(GlobalThread()) * kBytes; offset < end;
       offset += gridDim.x * kThreads * kBytes) {
    body(Place{offset, exchange.first_row + offset / exchange.width,
               offset % exchange.width});
  }
}

__device__ void AddScaled(const uint4& bits, DType dtype, float weight,
                          Floats& sums) {
  const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
  const bool pairs = dtype == DType::kBFloat16;
#pragma unroll
  for (int i = 0; i < kChunk / 2; ++i) {
    const float low = __uint_as_float(pairs ? words[i] << 16 : words[i]);
    const float high = __uint_as_float(words[i] & 0xffff0000);
    sums.at[2 * i] = fmaf(weight, low, sums.at[2 * i]);
    sums.at[2 * i + 1] = fmaf(weight, high, sums.at[2 * i + 1]);
  }
}

// `arrived(member)` is that member's unit.
template <typename Arrived>
__device__ void SumUnit(const Exchange& exchange, const Place& at,
                        const Arrived& arrived) {
  if (at.byte >= exchange.to.limit) return;
  Floats sums;
#pragma unroll
  for (float& sum : sums.at) sum = kEmptySum;
  for (int member = 0; member < exchange.team; ++member) {
    if (!exchange.to.filter.Passes(member, at.row)) continue;
    const float weight =
        exchange.weights.Of(member, exchange.team, at.row, at.byte);
    if (weight != 0) AddScaled(arrived(member), exchange.dtype, weight, sums);
  }
  if (const Rows& plus = exchange.plus; plus.data != nullptr) {
    AddScaled(
        UnitAt<uint4>(static_cast<std::byte*>(plus.data),
                      at.row * plus.stride * SizeOf(plus.dtype) + at.byte),
        exchange.dtype, 1, sums);
  }
  std::byte* to = exchange.to.At(0, at.row) + at.byte;
  if (exchange.dtype == DType::kBFloat16) {
    StoreChunk(reinterpret_cast<BFloat16*>(to), sums);
  } else {
    UnitAt<float4>(to, 0) = {sums.at[0], sums.at[2], sums.at[4], sums.at[6]};
  }
}

template <typename Unit>
__global__ __launch_bounds__(kThreads) void ExchangeKernel(
    const __grid_constant__ Exchange exchange,
    const __grid_constant__ Wiring wiring, ExchangePhase phase) {
  EnterKernel();
  const int self = wiring.rank % exchange.team;
  const int first = wiring.rank - self;
  const bool mapped = phase == ExchangePhase::kMapped;
  const uint64_t number = __ldcg(&wiring.own->finished) + 1;
  const int set = mapped ? static_cast<int>(number % 2) : 1;

  if (phase != ExchangePhase::kUnpack) {
    ForOwnUnits<Unit>(exchange, [&](const Place& at) {
      for (int turn = 1; turn < exchange.team; ++turn) {
        // Each rank starts with another, which spreads the links' load.
        const int member = (self + turn) % exchange.team;
        if (!exchange.from.Has(member, at.row, at.byte)) continue;
        std::byte* slot = mapped ? wiring.Slot(wiring.mapped[first + member],
                                               set, wiring.rank)
                                 : wiring.Slot(wiring.own, 0, first + member);
        UnitAt<Unit>(slot, at.offset) =
            UnitAt<Unit>(exchange.from.At(member, at.row), at.byte);
      }
    });
  }
  if (mapped) MeetOtherRanks(wiring, number);
  if (phase != ExchangePhase::kPack) {
    ForOwnUnits<Unit>(exchange, [&](const Place& at) {
      const auto arrived = [&](int member) {
        return member == self
                   ? UnitAt<Unit>(exchange.from.At(self, at.row), at.byte)
                   : __ldcg(&UnitAt<Unit>(
                         wiring.Slot(wiring.own, set, first + member),
                         at.offset));
      };
      if constexpr (std::is_same_v<Unit, uint4>) {
        if (exchange.sums) return SumUnit(exchange, at, arrived);
      }
      for (int member = 0; member < exchange.team; ++member) {
        if (!exchange.to.Has(member, at.row, at.byte)) continue;
        UnitAt<Unit>(exchange.to.At(member, at.row), at.byte) = arrived(member);
      }
    });
  }

  // Every thread of the block has read the count by now.
  __syncthreads();
  if (threadIdx.x != 0 ||
      atomicInc(&wiring.own->finished_blocks, gridDim.x - 1) != gridDim.x - 1) {
    return;
  }
  volatile Alarm* alarm = wiring.alarm;
  if (phase == ExchangePhase::kPack) {
    alarm->packed = static_cast<uint32_t>(number);
    return;
  }
  if (!mapped) alarm->unpacked = static_cast<uint32_t>(number);
  wiring.own->finished = number;
}

int64_t AddressBits(const void* pointer) {
  return static_cast<int64_t>(reinterpret_cast<intptr_t>(pointer));
}

bool IsMadeOf(int bytes, const Exchange& exchange) {
  const Rows& plus = exchange.plus;
  int64_t bits = exchange.width | exchange.weights.head_bytes |
                 AddressBits(plus.data) |
                 plus.stride * static_cast<int64_t>(SizeOf(plus.dtype));
  for (const Blocks& blocks : {exchange.from, exchange.to}) {
    bits |=
        AddressBits(blocks.data) | blocks.stride | blocks.step | blocks.limit;
  }
  return bits % bytes == 0;
}

template <typename Unit>
cudaError_t LaunchWith(const Queue& queue, const Exchange& exchange,
                       const Wiring& wiring, ExchangePhase phase) {
  const int64_t units =
      int64_t{exchange.rows} * exchange.width / int64_t{sizeof(Unit)};
  const int64_t blocks =
      std::min<int64_t>(CeilDiv(units, kThreads), kMostExchangeBlocks);
  return Launch<ExchangeKernel<Unit>>(queue, {blocks, kThreads}, exchange,
                                      wiring, phase);
}

}  // namespace

bool SupportsExchange(const Exchange& exchange) {
  return IsMadeOf(exchange.sums ? kChunkBytes : sizeof(uint32_t), exchange);
}

cudaError_t LaunchExchange(const Queue& queue, const Exchange& exchange,
                           const Wiring& wiring, ExchangePhase phase) {
  return IsMadeOf(kChunkBytes, exchange)
             ? LaunchWith<uint4>(queue, exchange, wiring, phase)
             : LaunchWith<uint32_t>(queue, exchange, wiring, phase);
}

}  // namespace baton::kernels::cuda
