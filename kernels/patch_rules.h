// The geometry of vision_ops.h, which every back end compiles.
#ifndef BATON_KERNELS_PATCH_RULES_H_
#define BATON_KERNELS_PATCH_RULES_H_

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"
#include "kernels/vision_ops.h"

namespace baton::kernels {

struct PatchPlace {
  int32_t x = 0;
  int32_t y = 0;
};

BATON_PORTABLE PatchPlace PlaceOf(const PatchGrid& grid, int32_t patch) {
  const int32_t token = patch / (grid.merge * grid.merge);
  const int32_t within = patch % (grid.merge * grid.merge);
  const int32_t across = grid.width / grid.merge;
  return {token % across * grid.merge + within % grid.merge,
          token / across * grid.merge + within / grid.merge};
}

BATON_PORTABLE float PatchValue(const Pixels& pixels, const PatchFormat& format,
                                PatchPlace place, int32_t column) {
  if (column >= format.values()) return 0;
  const int32_t area = format.side * format.side;
  const int32_t channel =
      format.channels_last ? column % 3 : column / (area * format.frames);
  const int32_t pixel = format.channels_last ? column / 3 : column % area;
  const int32_t x = place.x * format.side + pixel % format.side;
  const int32_t y = place.y * format.side + pixel / format.side;
  const uint8_t byte =
      x < pixels.width && y < pixels.height
          ? pixels.bytes[(int64_t{y} * pixels.width + x) * 3 + channel]
          : 0;
  return static_cast<float>(byte) * format.scale[channel] +
         format.offset[channel];
}

// A row of a PositionTable, and its share in a patch's embedding.
struct PositionTap {
  int32_t row = 0;
  float weight = 0;
};

// One of the four taps along an axis, as PyTorch's bicubic resizing has them.
BATON_PORTABLE PositionTap CubicTap(int32_t index, int32_t size, int32_t side,
                                    int32_t tap) {
  constexpr float kA = -0.75f;
  const float source = (static_cast<float>(index) + 0.5f) *
                           static_cast<float>(side) / static_cast<float>(size) -
                       0.5f;
  const float below = floorf(source);
  const float d = fabsf(source - below - static_cast<float>(tap - 1));
  const int32_t row = static_cast<int32_t>(below) + tap - 1;
  return {row < 0 ? 0 : (row < side ? row : side - 1),
          d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1
                 : ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA};
}

inline constexpr int32_t kMaxPositionTaps = 16;

BATON_PORTABLE int32_t CountTaps(const PositionTable& table) {
  return table.is_square ? kMaxPositionTaps : 2;
}

BATON_PORTABLE PositionTap TapOf(const PositionTable& table,
                                 const PatchGrid& grid, PatchPlace place,
                                 int32_t tap) {
  if (!table.is_square) return {tap == 0 ? place.x : table.side + place.y, 1};
  const PositionTap y = CubicTap(place.y, grid.height, table.side, tap / 4);
  const PositionTap x = CubicTap(place.x, grid.width, table.side, tap % 4);
  return {y.row * table.side + x.row, y.weight * x.weight};
}

BATON_PORTABLE float AngleOf(const Turn& turn, PatchPlace place) {
  return static_cast<float>(place.x) * turn.per_x +
         static_cast<float>(place.y) * turn.per_y;
}

// 0 for a head of queries, 1 for keys and 2 for values.
BATON_PORTABLE int32_t RoleOf(const PatchHeads& heads, int32_t head) {
  if (head < heads.q_heads) return 0;
  return head < heads.q_heads + heads.kv_heads ? 1 : 2;
}

// The head of keys for one of queries. Its values are kv_heads further on.
BATON_PORTABLE int32_t KeyHeadOf(const PatchHeads& heads, int32_t q_head) {
  return heads.q_heads + q_head / (heads.q_heads / heads.kv_heads);
}

BATON_PORTABLE float Clipped(float value, const Clip& clip) {
  value = value < clip.low ? clip.low : value;
  return value > clip.high ? clip.high : value;
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_PATCH_RULES_H_
