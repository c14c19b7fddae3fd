// The two warpgroups that sum weighted values, half of the latent each, and
// fold segments. Their registers hold one Partial, so the unfinished nodes of
// the tree wait in the workspace.
#ifndef BATON_KERNELS_CUDA_LATENT_SUMMER_CUH_
#define BATON_KERNELS_CUDA_LATENT_SUMMER_CUH_

#include <cstdint>

#include "kernels/cuda/latent/chunks.cuh"
#include "kernels/cuda/latent/pipeline.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda::latent {

#define BATON_4(i) "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])
#define BATON_16(i) BATON_4(i), BATON_4(i + 4), BATON_4(i + 8), BATON_4(i + 12)

// s[64x128] += a[64x16] * b[16x128]. The assembler refuses a wider product in a
// block of 512 threads.
__device__ inline void WideWarpgroupMma(float* s, uint64_t a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,"
      "%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,"
      "%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,"
      "%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, "
      "%64, %65, 1, 1, 1, 0, 1;"
      : BATON_16(0), BATON_16(16), BATON_16(32), BATON_16(48)
      : "l"(a), "l"(b));
}

#undef BATON_4
#undef BATON_16

// A thread's part of a Partial.
class Sums {
 public:
  __device__ void Rescale(float2 factors) {
    if (__all_sync(kWholeWarp, factors.x == 1 && factors.y == 1)) return;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      values_[i] = __fmul_rn(values_[i], i % 4 < 2 ? factors.x : factors.y);
    }
  }

  // `half` is the warpgroup's.
  __device__ void AddTile(uint32_t stage, int half) {
    // The descriptor's first stride leads from one panel to the next.
    constexpr uint64_t kAcrossPanels = (kPanelBytes - 1024) / kChunkBytes << 16;
    const uint64_t weights = PanelDescriptor(stage + kLastPanel);
    const uint64_t values =
        PanelDescriptor(stage + half * kLastPanel / 2) + kAcrossPanels;
    Pin(values_);
    BeginWarpgroupMma();
#pragma unroll
    for (int key = 0; key < kTileKeys; key += 16) {
#pragma unroll
      for (int chunk = 0; chunk < Partial::kChunks; chunk += 16) {
        WideWarpgroupMma(&values_[4 * chunk], weights + key / kChunk,
                         values + TileOffset<64>(key, chunk) / kChunkBytes);
      }
    }
    CommitWarpgroupMma();
    AwaitWarpgroupMma();
    Pin(values_);
  }

  __device__ void SetTotals(float4 totals) {
    totals_[0] = {totals.x, totals.y};
    totals_[1] = {totals.z, totals.w};
  }

  __device__ void Save(Partial& to) const {
    __stcg(Place(to.totals), {totals_[0].largest, totals_[0].sum,
                              totals_[1].largest, totals_[1].sum});
#pragma unroll
    for (int i = 0; i < Partial::kChunks; ++i) {
      const float* v = &values_[4 * i];
      __stcg(Place(to.values[i]), {v[0], v[1], v[2], v[3]});
    }
  }

  // Becomes the fold of `elder` and this, in that order.
  __device__ void FoldAfter(Partial& elder) {
    const SoftmaxTotals own[2] = {totals_[0], totals_[1]};
    SetTotals(__ldcg(Place(elder.totals)));
    const Fold first(totals_[0], own[0]);
    const Fold second(totals_[1], own[1]);
#pragma unroll
    for (int i = 0; i < Partial::kChunks; ++i) {
      const float4 old = __ldcg(Place(elder.values[i]));
      float* v = &values_[4 * i];
      v[0] = first(old.x, v[0]);
      v[1] = first(old.y, v[1]);
      v[2] = second(old.z, v[2]);
      v[3] = second(old.w, v[3]);
    }
  }

  // `head` is the first of the thread's two.
  __device__ void Finish(const Problem& problem, int row, int head) const {
#pragma unroll
    for (int which = 0; which < 2; ++which, head += 8) {
      BFloat16* out = RowOf(problem.args.out, row) + head * kTunedRank +
                      threadIdx.x / kGroupThreads * (kTunedRank / 2) +
                      threadIdx.x % 4 * kChunk;
#pragma unroll
      for (int i = 0; i < Partial::kChunks; i += 4) {
        uint32_t pairs[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float* v = &values_[4 * (i + j) + 2 * which];
          pairs[j] = Normalize(v[0], v[1], totals_[which]);
        }
        const uint4 chunk = GatherChunk(pairs);
        if (head < problem.heads) {
          *reinterpret_cast<uint4*>(out + i * kChunk) = chunk;
        }
      }
      if (threadIdx.x < kGroupThreads && threadIdx.x % 4 == 0 &&
          head < problem.heads) {
        StoreLogSum(problem.args.log_sums, row, head, totals_[which]);
      }
    }
  }

 private:
  static constexpr int kValues = 4 * Partial::kChunks;

  __device__ static float4* Place(
      float (&of_threads)[Partial::kThreads][2][2]) {
    return reinterpret_cast<float4*>(of_threads[threadIdx.x]);
  }

  float values_[kValues] = {};
  SoftmaxTotals totals_[2];
};

// Takes the item's `segment` up the tree, as far as it completes nodes.
__device__ inline void FinishSegment(const Problem& problem, unsigned index,
                                     int segment, bool last, Sums& sums) {
  const int warp_head = index % problem.head_tiles * kTileHeads +
                        threadIdx.x % kGroupThreads / kWarpSize * 16;
  if (warp_head >= problem.heads) return;
  Partial* place = problem.stacks + blockIdx.x * kTreeDepth;
#pragma unroll 1
  for (; segment > 0; segment /= kTreeWidth, ++place) {
    if (segment % kTreeWidth > 0) sums.FoldAfter(*place);
    if (!last && segment % kTreeWidth < kTreeWidth - 1) break;
  }
  if (last) {
    const Work work(problem, index);
    if (work.slot < 0) {
      return sums.Finish(problem, work.row,
                         warp_head + threadIdx.x % kWarpSize / 4);
    }
    place = problem.slots + work.slot * problem.head_tiles + work.head_tile;
  }
  sums.Save(*place);
}

// For the block's first two warpgroups.
__device__ inline void RunSummer(const Problem& problem, Shared& shared,
                                 int half) {
  const unsigned quad = threadIdx.x % kGroupThreads / 4;
  StageFree::Arrive(0);
  StageFree::Arrive(1);
  int stage = 0;
  for (unsigned index = blockIdx.x; index < CountWork(problem);) {
    const Work work(problem, index);
    unsigned next_work = 0;
    int left = work.end_key - work.first_key;
    for (int segment = 0; left > 0; ++segment) {
      const int left_after = max(0, left - work.segment_keys);
      Sums sums;
      do {
        const Notes& notes = shared.notes[stage];
        KeysWeighed::Await(stage);
        sums.Rescale(notes.rescales[quad]);
        sums.AddTile(SharedAddress(shared.keys[stage]), half);
        left -= kTileKeys;
        if (left <= left_after) {
          sums.SetTotals(notes.totals[quad]);
          next_work = notes.next_work;
        }
        StageFree::Arrive(stage);
        stage ^= 1;
      } while (left > left_after);
      FinishSegment(problem, index, segment, left <= 0, sums);
    }
    index = next_work;
  }
}

}  // namespace baton::kernels::cuda::latent

#endif  // BATON_KERNELS_CUDA_LATENT_SUMMER_CUH_
