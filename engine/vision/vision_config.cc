#include "engine/vision/vision_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/status.h"
#include "engine/model/architectures.h"
#include "engine/vision/tower_config.h"

namespace baton {
namespace {

using kernels::Gelu;

// Rows and pixels are counted in 32 bits.
constexpr int64_t kMostPatches = 1 << 20;
constexpr int64_t kMostPixels = 1 << 28;

const TowerFamily& FamilyOf(const ImageFormat& format) {
  switch (format.family) {
    case ImageFormat::Family::kKimi:
      return kKimiTower;
    case ImageFormat::Family::kGemma:
      return kGemmaTower;
    case ImageFormat::Family::kMiniMax:
      break;
  }
  return kMiniMaxTower;
}

// What the weights' shapes do not already settle.
NamedValues ArithmeticOf(const ImageFormat& format, const TowerConfig& tower) {
  NamedValues values;
  const auto add = [&](const char* name, const auto& value) {
    values.emplace_back(std::string("vision.") + name,
                        fmt::format("{}", value));
  };
  add("num_attention_heads", tower.q_heads);
  add("merge_size", tower.merge_size);
  add("hidden_act", tower.gelu == Gelu::kTanh ? "gelu_pytorch_tanh" : "gelu");
  add("norm_eps", tower.norm_eps);
  add("projector_eps", tower.projector_eps);
  add("rope_theta", tower.theta);
  add("rescale_factor", format.rescale);
  add("image_mean", fmt::format("{}", fmt::join(format.mean, ",")));
  add("image_std", fmt::format("{}", fmt::join(format.deviation, ",")));
  if (format.family != ImageFormat::Family::kMiniMax) {
    add("max_image_tokens", MaxImageTokens(format));
    return values;
  }
  add("rope_mode", tower.three_axes ? "3d" : "none");
  // As published, it must still pair with releases that served only its text.
  const NamedValues published = {
      {"vision.num_attention_heads", "16"},
      {"vision.merge_size", "2"},
      {"vision.hidden_act", "gelu"},
      {"vision.norm_eps", "1e-05"},
      {"vision.projector_eps", "0"},
      {"vision.rope_theta", "10000"},
      {"vision.rescale_factor", "0.003921569"},
      {"vision.image_mean", "0.48145467,0.4578275,0.40821072"},
      {"vision.image_std", "0.26862955,0.2613026,0.2757771"},
      {"vision.rope_mode", "3d"}};
  std::erase_if(values, [&](const auto& value) {
    return std::ranges::count(published, value) > 0;
  });
  return values;
}

}  // namespace

Gelu ReadGelu(const ConfigReader& tower, std::string_view key, Gelu fallback) {
  if (!tower.Has(key)) return fallback;
  const std::string name = tower.String(key, "");
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Gelu::kTanh;
  if (name != "gelu") {
    tower.Reject(key, "gelu and gelu_pytorch_tanh are implemented");
  }
  return Gelu::kExact;
}

double ReadAxialTheta(const ConfigReader& tower, double fallback) {
  const ConfigReader rope = tower.Section("rope_parameters");
  if (rope.String("rope_type", "") != "default") {
    rope.ExpectString("rope_type", "axial");
  }
  return rope.Number("rope_theta", 1, 1e15,
                     tower.Number("rope_theta", 1, 1e15, fallback));
}

void ReadTowerHeads(const ConfigReader& tower, int32_t default_head_dim,
                    TowerConfig& config) {
  if (config.kv_heads == 0) config.kv_heads = config.q_heads;
  if (config.q_heads % config.kv_heads != 0) {
    tower.Reject(
        "num_key_value_heads",
        fmt::format("it must divide num_attention_heads, {}", config.q_heads));
  }
  config.head_dim =
      default_head_dim == 0
          ? config.width / config.q_heads
          : tower.Int("head_dim", 1, kMaxHeadDim, default_head_dim);
  if (config.head_dim == 0 || config.head_dim > kMaxHeadDim ||
      config.head_dim % (config.three_axes ? 2 : 4) != 0) {
    tower.Reject(
        default_head_dim == 0 ? "num_attention_heads" : "head_dim",
        fmt::format("heads of size {} cannot be rotated along each axis",
                    config.head_dim));
  }
}

absl::StatusOr<int32_t> TokensOfImage(const VisionConfig& config,
                                      ImageSize size) {
  const TowerConfig& tower = *config.tower;
  if (std::max(size.width, size.height) / tower.patch_size > tower.max_side) {
    return InvalidArgument(
        "it is {} by {} pixels once resized, and this model has positions for "
        "{} on a side",
        size.width, size.height, int64_t{tower.max_side} * tower.patch_size);
  }
  return ImageTokens(*config.format, size);
}

absl::StatusOr<std::optional<VisionConfig>> ReadVisionConfig(
    const std::string& model_dir, const ConfigReader& file) {
  if (!file.Has("vision_config")) return std::optional<VisionConfig>();
  BATON_ASSIGN_OR_RETURN(const std::optional<ImageFormat> format,
                         ReadImageFormat(model_dir));
  if (!format) return std::optional<VisionConfig>();
  const TowerFamily& family = FamilyOf(*format);
  TowerConfig tower = family.read(file);
  tower.family = &family;
  BATON_RETURN_IF_ERROR(file.status());
  if (tower.patch_size != format->patch_size ||
      tower.merge_size != format->merge_size) {
    return InvalidArgument(
        "{}: the image processor merges {} patches of {} pixels a side, but "
        "config.json's vision_config {} of {}",
        model_dir, format->merge_size, format->patch_size, tower.merge_size,
        tower.patch_size);
  }
  const int32_t tokens = MaxImageTokens(*format);
  const int64_t patches = int64_t{tokens} * tower.merge_size * tower.merge_size;
  if (patches > kMostPatches ||
      patches * tower.patch_size * tower.patch_size > kMostPixels) {
    return InvalidArgument(
        "{}: the image processor allows images of {} patches, which is more "
        "than a tower can hold",
        model_dir, patches);
  }
  return std::optional(
      VisionConfig{.max_image_tokens = tokens,
                   .format = std::make_shared<ImageFormat>(*format),
                   .tower = std::make_shared<TowerConfig>(tower),
                   .arithmetic = ArithmeticOf(*format, tower)});
}

}  // namespace baton
