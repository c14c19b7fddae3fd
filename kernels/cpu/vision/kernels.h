// The ops of vision_ops.h as blocking functions.
#ifndef BATON_KERNELS_CPU_VISION_KERNELS_H_
#define BATON_KERNELS_CPU_VISION_KERNELS_H_

#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/vision_ops.h"

namespace baton::kernels::cpu::vision {

// A head of PatchHeads is [patch][padded_dim], but for one of keys, which is
// [patch / kKeyBlock][padded_dim][kKeyBlock]: a vector then holds one element
// of several keys, and scoring them needs no sum across lanes.
inline constexpr int kKeyBlock = 64;

void CutPatches(Context& context, const Pixels& pixels,
                const PatchFormat& format, const PatchGrid& grid, int32_t first,
                Rows out);
void AddPositions(Context& context, const PositionTable& table,
                  const PatchGrid& grid, int32_t first, Rows rows);
void AddNorm(Context& context, const Sums& delta, const Norm& delta_norm,
             Rows residual, const Norm& norm, const Clip& clip, Rows out);
void Activate(Context& context, const Sums& x, Gelu gelu, const Sums& up,
              const Clip& clip, Rows out);
void StoreHeads(Context& context, const StoreHeadsArgs& args, int32_t first,
                const PatchHeads& heads);
void Attend(Context& context, const PatchHeads& heads, float scale,
            const Clip& clip, Rows out);
void Pool(Context& context, Rows rows, const Pooling& pooling, Rows out);

}  // namespace baton::kernels::cpu::vision

#endif  // BATON_KERNELS_CPU_VISION_KERNELS_H_
