// Kimi K2.5's MoonViT, and its projector. The checkpoint and transformers spell
// the settings differently, and transformers saves two modules elsewhere.
#include <fmt/core.h>

#include "engine/model/architectures.h"
#include "engine/vision/tower.h"

namespace baton {
namespace {

using kernels::Rows;

constexpr char kProjector[] = "mm_projector.";

TowerConfig Read(const ConfigReader& file) {
  const ConfigReader tower = file.Section("vision_config");
  // transformers does not know the published keys, and saves them untouched
  // beside the values that it used.
  const auto size = [&](const char* saved, const char* published, int32_t max,
                        int32_t fallback) {
    return tower.Int(saved, 1, max, tower.Int(published, 1, max, fallback));
  };
  TowerConfig config = {
      .width = size("hidden_size", "vt_hidden_size", kMaxTowerWidth, 1152),
      .mlp_width =
          size("intermediate_size", "vt_intermediate_size", kMaxWidth, 4304),
      .layers =
          size("num_hidden_layers", "vt_num_hidden_layers", kMaxLayers, 27),
      .q_heads =
          size("num_attention_heads", "vt_num_attention_heads", kMaxHeads, 16),
      .patch_size = tower.Int("patch_size", 1, kMaxPatchSize, 14),
      .merge_size = 2,
      .gelu =
          ReadGelu(tower, "hidden_act",
                   ReadGelu(tower, "activation_func", kernels::Gelu::kTanh)),
      .norm_eps = 1e-5f,
      .theta = ReadAxialTheta(tower, 1e4),
      .table_side = size("pos_emb_height", "init_pos_emb_height", 1 << 10, 64),
      .projector_eps = static_cast<float>(
          file.Number("projection_layer_norm_eps", 0, 1,
                      tower.Number("projector_ln_eps", 0, 1, 1e-5)))};
  ReadTowerHeads(tower, 0, config);
  for (const int32_t side : tower.Ints("merge_kernel_size", 1, kMaxMergeSize)) {
    config.merge_size = side;  // The image format has seen that they agree.
  }
  if (size("pos_emb_width", "init_pos_emb_width", 1 << 10, 64) !=
      config.table_side) {
    tower.Reject(
        tower.Has("pos_emb_width") ? "pos_emb_width" : "init_pos_emb_width",
        "only a square table of positions is implemented");
  }
  tower.ExpectString("pos_emb_type", "divided_fixed");
  tower.ExpectString("pos_emb_interpolation_mode", "bicubic");
  tower.ExpectString("merge_type", "sd2_tpool");
  tower.ExpectString("mm_projector_type", "patchmerger");
  tower.ExpectString("projector_hidden_act", "gelu");
  tower.ExpectString("norm_type", "layernorm");
  return config;
}

class KimiTower final : public Tower {
 public:
  KimiTower(const VisionConfig& config, int32_t text_width, ModelLoader& loader)
      : Tower(config, text_width, /*gated=*/false, loader) {
    const std::string prefix(kKimiTower.prefix);
    const int32_t width = config_.width;
    const int32_t side = config_.table_side;
    std::string embedding = prefix + "encoder.patch_embed.proj.";
    if (!loader.HasAnyUnder(embedding))
      embedding = prefix + "patch_embed.proj.";
    LoadEmbedding(embedding + "weight", {width, 3, format_.side, format_.side},
                  loader);
    embedding_.bias = loader.Vector(embedding + "bias", width);
    table_ = {.rows = LoadTable(prefix + "patch_embed.pos_emb.weight", side,
                                side, side, width, loader),
              .side = side,
              .is_square = true};
    // As stored, pairs are neighbours, and take turns between the axes.
    for (int32_t i = 0; i < config_.head_dim / 2; ++i) {
      Pair(2 * i, 2 * i + 1, i % 2 == 0 ? Axis::kX : Axis::kY, i / 2,
           config_.head_dim / 4);
    }
    for (int32_t i = 0; i < config_.layers; ++i) {
      layers_.push_back(
          LoadLayer(fmt::format("{}encoder.blocks.{}.", prefix, i), loader));
    }
    final_norm_ = LoadLayerNorm(prefix + "encoder.final_layernorm", width,
                                config_.norm_eps, loader);

    const std::string projector = kProjector;
    const int32_t merged = width * config_.merge_size * config_.merge_size;
    const std::string moved = "model." + projector;
    projector_norm_ = LoadLayerNorm(
        (loader.HasAnyUnder(moved) ? moved : projector) + "pre_norm", width,
        config_.projector_eps, loader);
    first_ = LoadBiased(projector + "proj.0", merged, merged, loader);
    second_ = LoadBiased(projector + "proj.2", text_width, merged, loader);
    Finish({prefix, projector, moved}, loader);
  }

 private:
  TowerLayer LoadLayer(const std::string& prefix, ModelLoader& loader) const {
    const int64_t width = config_.width;
    const auto norm = [&](const char* name) {
      return LoadLayerNorm(prefix + name, config_.width, config_.norm_eps,
                           loader);
    };
    const auto linear = [&](const char* name, int64_t outputs, int64_t inputs) {
      return TowerLinear::Plain(
          LoadBiased(prefix + name, outputs, inputs, loader));
    };
    return {.before_attention = norm("norm0"),
            .qkv = linear("wqkv", 3 * width, width),
            .output = linear("wo", width, width),
            .before_mlp = norm("norm1"),
            .up = linear("mlp.fc0", config_.mlp_width, width),
            .down = linear("mlp.fc1", width, config_.mlp_width)};
  }

  void Position(kernels::VisionOps& ops, const kernels::PatchGrid& grid,
                int32_t first, Rows embedded) const override {
    ops.AddPositions(table_, grid, first, embedded);
  }

  void Project(kernels::Ops& ops, const Delta& delta, Rows residual,
               Rows out) const override {
    ops.vision().AddNorm(delta.sums, delta.norm, residual, final_norm_, {},
                         residual);
    ops.vision().AddNorm({}, {}, residual, projector_norm_, {}, residual);
    RunMlp(ops, Merged(residual), first_, second_, out);
  }

  kernels::PositionTable table_;
  kernels::Norm final_norm_;
  kernels::Norm projector_norm_;
  Linear first_;
  Linear second_;
};

}  // namespace

const TowerFamily kKimiTower{"vision_tower.", Read, LoadTower<KimiTower>};

}  // namespace baton
