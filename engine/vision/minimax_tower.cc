// MiniMax-M3's CLIP-like tower, and its two projectors: one of each patch, and
// one of each token's patches together.
#include <fmt/core.h>

#include "engine/model/architectures.h"
#include "engine/vision/tower.h"

namespace baton {
namespace {

using kernels::Rows;

constexpr char kProjector[] = "multi_modal_projector.";
constexpr char kMerger[] = "patch_merge_mlp.";

TowerConfig Read(const ConfigReader& file) {
  const ConfigReader tower = file.Section("vision_config");
  const ConfigReader merging = tower.Section("img_token_compression_config");
  const auto setting = [&](const char* key) {
    return tower.Int(key, 1, kMaxMergeSize,
                     merging.Int(key, 1, kMaxMergeSize, 2));
  };
  TowerConfig config = {
      .width = tower.Int("hidden_size", 1, kMaxTowerWidth, 1280),
      .mlp_width = tower.Int("intermediate_size", 1, kMaxWidth, 5120),
      .layers = tower.Int("num_hidden_layers", 1, kMaxLayers, 32),
      .q_heads = tower.Int("num_attention_heads", 1, kMaxHeads, 16),
      .patch_size = tower.Int("patch_size", 1, kMaxPatchSize, 14),
      .merge_size = setting("spatial_merge_size"),
      .frames = setting("temporal_patch_size"),
      .gelu = ReadGelu(tower, "hidden_act", kernels::Gelu::kExact),
      .norm_eps =
          static_cast<float>(tower.Number("layer_norm_eps", 0, 1, 1e-5)),
      .theta = ReadAxialTheta(tower, 1e4),
      .projector_width = file.Int("projector_hidden_size", 1, kMaxWidth, 6144),
      .three_axes = tower.Has("rope_mode")};
  ReadTowerHeads(tower, 0, config);
  tower.ExpectString("rope_mode", "3d");
  tower.ExpectString("position_embedding_type", "rope");
  tower.ExpectNumber("num_channels", 3);
  merging.ExpectString("image_token_compression_method", "patch_merge");
  file.ExpectString("projector_hidden_act", "gelu");
  file.ExpectString("vision_feature_select_strategy", "full");
  file.ExpectNumber("vision_feature_layer", -1);
  return config;
}

class MiniMaxTower final : public Tower {
 public:
  MiniMaxTower(const VisionConfig& config, int32_t text_width,
               ModelLoader& loader)
      : Tower(config, text_width, /*gated=*/false, loader),
        projected_{loader.Workspace(
                       "projected patches",
                       SizeOf(loader.dtype()) * slice_patches() * text_width),
                   loader.dtype(), slice_patches(), text_width, text_width} {
    const std::string prefix =
        fmt::format("{}vision_model.", kMiniMaxTower.prefix);
    LoadEmbedding(
        prefix + "embeddings.patch_embedding.weight",
        {config_.width, 3, format_.frames, format_.side, format_.side}, loader);
    first_norm_ = LoadLayerNorm(prefix + "pre_layrnorm", config_.width,
                                config_.norm_eps, loader);
    PairHalves();
    for (int32_t i = 0; i < config_.layers; ++i) {
      layers_.push_back(
          LoadLayer(fmt::format("{}encoder.layers.{}.", prefix, i), loader));
    }
    const auto load = [&](const std::string& name, int64_t inputs) {
      const int32_t inner = config_.projector_width;
      return Mlp{LoadBiased(name + "linear_1", inner, inputs, loader),
                 LoadBiased(name + "linear_2", text_width, inner, loader)};
    };
    projector_ = load(kProjector, config_.width);
    merger_ = load(
        kMerger, int64_t{text_width} * config_.merge_size * config_.merge_size);
    Finish({kMiniMaxTower.prefix, kProjector, kMerger}, loader);
  }

 private:
  struct Mlp {
    Linear first;
    Linear second;
  };

  // As published, the pairs are shared among time, y and x. transformers 5.17
  // shares them between time and y alone. An image's time is 0.
  void PairHalves() {
    const int32_t axes = config_.three_axes ? 3 : 2;
    const int32_t count = config_.head_dim / 2 / axes;
    for (int32_t i = count; i < axes * count; ++i) {
      Pair(i, i + axes * count, i < 2 * count ? Axis::kY : Axis::kX, i % count,
           count);
    }
  }

  TowerLayer LoadLayer(const std::string& prefix, ModelLoader& loader) const {
    const int32_t width = config_.width;
    const auto norm = [&](const char* name) {
      return LoadLayerNorm(prefix + name, width, config_.norm_eps, loader);
    };
    const auto linear = [&](const std::string& name, int64_t outputs,
                            int64_t inputs) {
      return TowerLinear::Plain(
          LoadBiased(prefix + name, outputs, inputs, loader));
    };
    // transformers saves it under the text model's name for an MLP.
    std::string mlp = "block_sparse_moe.";
    if (!loader.HasAnyUnder(prefix + mlp)) mlp = "mlp.";
    return {.before_attention = norm("layer_norm1"),
            .qkv = TowerLinear::Plain(loader.Projections(
                prefix + "self_attn.",
                {{"q_proj", width}, {"k_proj", width}, {"v_proj", width}},
                width, /*has_bias=*/true)),
            .output = linear("self_attn.out_proj", width, width),
            .before_mlp = norm("layer_norm2"),
            .up = linear(mlp + "fc1", config_.mlp_width, width),
            .down = linear(mlp + "fc2", width, config_.mlp_width)};
  }

  void Position(kernels::VisionOps& ops, const kernels::PatchGrid&, int32_t,
                Rows embedded) const override {
    ops.AddNorm({}, {}, embedded, first_norm_, {}, embedded);
  }

  void Project(kernels::Ops& ops, const Delta& delta, Rows residual,
               Rows out) const override {
    ops.vision().AddNorm(delta.sums, delta.norm, residual, {}, {}, residual);
    const Rows projected = projected_.First(residual.rows);
    RunMlp(ops, residual, projector_.first, projector_.second, projected);
    RunMlp(ops, Merged(projected), merger_.first, merger_.second, out);
  }

  const Rows projected_;
  kernels::Norm first_norm_;
  Mlp projector_;
  Mlp merger_;
};

}  // namespace

const TowerFamily kMiniMaxTower{"vision_tower.", Read, LoadTower<MiniMaxTower>};

}  // namespace baton
