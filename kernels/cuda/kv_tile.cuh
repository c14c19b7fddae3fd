// Finding runs of the paged cache, and copying them to shared memory as they
// are stored.
#ifndef BATON_KERNELS_CUDA_KV_TILE_CUH_
#define BATON_KERNELS_CUDA_KV_TILE_CUH_

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/kv_widen.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/kv_cache.h"

namespace baton::kernels::cuda {

// This many positions from a multiple of it never straddle pages.
inline constexpr int kRunKeys = 16;

struct Run {
  int position = 0;
  unsigned wanted = 0;  // A bit for each key. With none, it may have no page.
  int page = 0;
  int slot = 0;
};

__device__ inline unsigned FirstKeys(int count) {
  return (1U << min(max(count, 0), kRunKeys)) - 1;
}

// The part of the run at `position` that lies in [first, end).
__device__ inline Run RunWithin(int position, int first, int end) {
  return {position, FirstKeys(end - position) & ~FirstKeys(first - position)};
}

// A list of runs maps a number to a Run without its page. This one is dense.
struct ConsecutiveRuns {
  int first_key;
  int end_key;

  __device__ Run operator()(int number) const {
    return RunWithin(number * kRunKeys, first_key, end_key);
  }
};

// Walks every kStep-th run of a list. A warp uses it together, and looks up a
// run in each lane at once.
template <typename Runs, int kStep>
class RunFinder {
 public:
  __device__ RunFinder(const AttentionArgs& args, int seat, const Runs& runs,
                       int first)
      : args_(args), seat_(seat), runs_(runs), first_(first) {
    LookUp();
  }

  // `count` is always the same, and divides the size of a warp.
  __device__ void Advance(int count) {
    lane_ += count;
    if (lane_ < kWarpSize) return;
    lane_ = 0;
    first_ += kWarpSize * kStep;
    LookUp();
  }

  // `ahead` is below Advance's count.
  __device__ Run At(int ahead) const {
    const int lane = lane_ + ahead;
    return {__shfl_sync(kWholeWarp, run_.position, lane),
            __shfl_sync(kWholeWarp, run_.wanted, lane),
            __shfl_sync(kWholeWarp, run_.page, lane),
            __shfl_sync(kWholeWarp, run_.slot, lane)};
  }

 private:
  __device__ void LookUp() {
    run_ = runs_(first_ + threadIdx.x % kWarpSize * kStep);
    if (run_.wanted == 0) return;
    run_.page = PageOf(args_.cache, args_.table, seat_, run_.position);
    run_.slot = run_.position % args_.cache.page_size;
  }

  const AttentionArgs& args_;
  const int seat_;
  const Runs runs_;
  int first_;
  int lane_ = 0;
  Run run_;
};

// kRows keys or values in shared memory, in the three planes of a page.
template <int kDim, int kRows, Quantization kFormat>
class StoredTile {
  static constexpr bool kQuantized = kFormat != Quantization::kNone;
  static constexpr VectorBytes kVector =
      BytesOfVector(kDim, DType::kBFloat16, kFormat);
  static constexpr int kRowBytes = kVector.elements;
  static constexpr int kGroups = kVector.group_scales;
  static constexpr int kScaleBytes = kVector.scale;
  static constexpr int kGroupPlane = kRows * kRowBytes;
  static constexpr int kScalePlane = kGroupPlane + kRows * kGroups;

 public:
  static constexpr int kChunksPerRow = kRowBytes / kChunkBytes;
  static constexpr int kBytes = kRows * kVector.total();

  __device__ explicit StoredTile(char* memory) : memory_(memory) {}

  // The same chunk of eight consecutive rows lies in different banks.
  __device__ char* Chunk(unsigned row, unsigned chunk) const {
    const unsigned twist =
        kChunksPerRow >= 8 ? row % 8 : row * kChunksPerRow / 8 % kChunksPerRow;
    return memory_ + row * kRowBytes + (chunk ^ twist) * kChunkBytes;
  }

  // A warp starts copying a run into the rows from `first_row` on. Keys that
  // are not wanted may hold NaN, so they or their scales become zero.
  __device__ void Copy(const KvCache& cache, const Run& run, int vector,
                       unsigned first_row) const {
    const unsigned lane = threadIdx.x % kWarpSize;
    const StoredVector from = VectorInPage(
        cache, {kRowBytes, kGroups, kScaleBytes}, run.page, vector, run.slot);
#pragma unroll
    for (int i = 0; i < kRunKeys * kChunksPerRow; i += kWarpSize) {
      const unsigned row = (i + lane) / kChunksPerRow;
      CopyAsync(SharedAddress(Chunk(row, (i + lane) % kChunksPerRow)) +
                    first_row * kRowBytes,
                from.elements + lane * kChunkBytes + i * kChunkBytes,
                (kQuantized ? run.wanted : run.wanted >> row & 1) != 0);
    }
    if constexpr (kGroups > 0) {
      if (lane < kGroups) {
        CopyAsync(SharedAddress(memory_) + kGroupPlane + first_row * kGroups +
                      lane * kChunkBytes,
                  from.group_scales + lane * kChunkBytes, run.wanted != 0);
      }
    }
    if (kQuantized && lane < kRunKeys) {
      CopyWordAsync(SharedAddress(scales() + first_row + lane),
                    from.scale + lane, (run.wanted >> lane & 1) != 0);
    }
  }

  // For words whose halves come from these two rows.
  __device__ uint32_t RowFactors(int low_row, int high_row) const {
    return kQuantized ? Fp8Factors(scales()[low_row], scales()[high_row]) : 0;
  }

  // What widens such a word's elements of group `group`.
  __device__ uint32_t GroupFactors(uint32_t row_factors, int low_row,
                                   int high_row, int group) const {
    if constexpr (kGroups > 0) {
      const auto* codes =
          reinterpret_cast<const uint8_t*>(memory_) + kGroupPlane + group;
      return WidenFp8<0, 1>(
          codes[low_row * kGroups] | codes[high_row * kGroups] << 8,
          row_factors);
    } else {
      return row_factors;
    }
  }

 private:
  __device__ const float* scales() const {
    return reinterpret_cast<const float*>(memory_ + kScalePlane);
  }

  char* memory_;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_KV_TILE_CUH_
