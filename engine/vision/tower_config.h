// The families of vision towers, and the sizes that they share.
#ifndef BATON_ENGINE_VISION_TOWER_CONFIG_H_
#define BATON_ENGINE_VISION_TOWER_CONFIG_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/image_format.h"
#include "engine/model/config_reader.h"
#include "engine/vision/image_encoder.h"
#include "kernels/vision_ops.h"

namespace baton {

struct TowerFamily;

struct TowerConfig {
  const TowerFamily* family = nullptr;
  int32_t width = 0;
  int32_t mlp_width = 0;
  int32_t layers = 0;
  int32_t q_heads = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  int32_t patch_size = 0;
  int32_t merge_size = 0;
  int32_t frames = 1;
  kernels::Gelu gelu = kernels::Gelu::kExact;
  float norm_eps = 0;
  double theta = 0;
  int32_t table_side = 0;  // Of its learnt positions, if it has any.
  int32_t projector_width = 0;
  float projector_eps = 0;
  // The most patches on a side that it has positions for.
  int32_t max_side = INT32_MAX;
  bool clipped = false;  // Gemma's, as is the next.
  bool standardized = false;
  bool three_axes = false;  // MiniMax's RoPE as it is published.
};

struct TowerFamily {
  std::string_view prefix;  // Of its tower's tensors.
  // `file` is the whole of config.json, to which errors go.
  TowerConfig (*read)(const ConfigReader& file);
  // For a language model that is `text_width` wide. Errors go to `loader`.
  std::unique_ptr<ImageEncoder> (*load)(const VisionConfig& config,
                                        int32_t text_width,
                                        ModelLoader& loader);
};

extern const TowerFamily kKimiTower;
extern const TowerFamily kGemmaTower;
extern const TowerFamily kMiniMaxTower;

// The positions that an image fills. InvalidArgument unless the processor could
// have made one of that size, and the tower can take it.
absl::StatusOr<int32_t> TokensOfImage(const VisionConfig& config,
                                      ImageSize size);

// What the families' readers share. `tower` is vision_config.

inline constexpr int32_t kMaxTowerWidth = 1 << 16;
inline constexpr int32_t kMaxPatchSize = 256;
inline constexpr int32_t kMaxMergeSize = 16;

kernels::Gelu ReadGelu(const ConfigReader& tower, std::string_view key,
                       kernels::Gelu fallback);
double ReadAxialTheta(const ConfigReader& tower, double fallback);
// Sets head_dim, which may be left to the width, and checks the heads.
void ReadTowerHeads(const ConfigReader& tower, int32_t default_head_dim,
                    TowerConfig& config);

}  // namespace baton

#endif  // BATON_ENGINE_VISION_TOWER_CONFIG_H_
