// Gemma-4's tower, whose layers are those of its text model and may clip what
// goes into and comes out of each product. A token is the mean of its patches.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/status.h"
#include "engine/model/architectures.h"
#include "engine/vision/tower.h"

namespace baton {
namespace {

using kernels::Clip;
using kernels::DType;
using kernels::Norm;
using kernels::Rows;

constexpr char kProjector[] = "model.embed_vision.";

TowerConfig Read(const ConfigReader& file) {
  const ConfigReader tower = file.Section("vision_config");
  TowerConfig config = {
      .width = tower.Int("hidden_size", 1, kMaxTowerWidth, 768),
      .mlp_width = tower.Int("intermediate_size", 1, kMaxWidth, 3072),
      .layers = tower.Int("num_hidden_layers", 1, kMaxLayers, 16),
      .q_heads = tower.Int("num_attention_heads", 1, kMaxHeads, 12),
      .kv_heads = tower.Int("num_key_value_heads", 1, kMaxHeads, 12),
      .patch_size = tower.Int("patch_size", 1, kMaxPatchSize, 16),
      .merge_size = tower.Int("pooling_kernel_size", 1, kMaxMergeSize, 3),
      .gelu = ReadGelu(tower, "hidden_activation", kernels::Gelu::kTanh),
      .norm_eps = static_cast<float>(tower.Number("rms_norm_eps", 0, 1, 1e-6)),
      .theta = ReadAxialTheta(tower, 100),
      .table_side = tower.Int("position_embedding_size", 1, 1 << 20, 10240),
      .clipped = tower.Bool("use_clipped_linears", false),
      .standardized = tower.Bool("standardize", false)};
  config.max_side = config.table_side;
  ReadTowerHeads(tower, 64, config);
  tower.ExpectBool("attention_bias", false);
  return config;
}

// A bound is a tensor of no dimensions.
float LoadBound(const std::string& name, float fallback, ModelLoader& loader) {
  const TensorMap& tensors = loader.checkpoint().tensors();
  const auto found = tensors.find(name);
  kernels::HostMatrix stored;
  if (found == tensors.end() || !found->second.shape.empty()) {
    stored = loader.Tensor(name, {1});
  } else {
    loader.Ignore(name);
    const StoredTensor& tensor = found->second;
    stored.data = tensor.bytes.data();
    if (tensor.dtype == "BF16") stored.dtype = DType::kBFloat16;
    if (tensor.dtype == "F16") stored.dtype = DType::kFloat16;
    if ((stored.dtype == DType::kFloat32 && tensor.dtype != "F32") ||
        tensor.bytes.size() != SizeOf(stored.dtype)) {
      loader.Fail(InvalidArgument("{}: tensor {} is not one F32, F16 or BF16",
                                  tensor.file->path(), name));
      return fallback;
    }
  }
  if (stored.data != nullptr) {
    kernels::Convert(stored.data, stored.dtype, &fallback, DType::kFloat32, 1);
  }
  return fallback;
}

class GemmaTower final : public Tower {
 public:
  GemmaTower(const VisionConfig& config, int32_t text_width,
             ModelLoader& loader)
      : Tower(config, text_width, /*gated=*/true, loader) {
    const std::string prefix(kGemmaTower.prefix);
    const int32_t width = config_.width;
    format_.channels_last = true;
    for (float& scale : format_.scale) scale *= 2;
    for (float& offset : format_.offset) offset = 2 * offset - 1;
    attention_scale_ = 1;

    LoadEmbedding(prefix + "patch_embedder.input_proj.weight",
                  {width, format_.values()}, loader);
    // No image reaches most of the table.
    table_.side = std::min(config_.table_side,
                           config.max_image_tokens * config_.merge_size);
    table_.rows = LoadTable(prefix + "patch_embedder.position_embedding_table",
                            2, config_.table_side, table_.side, width, loader);
    const int32_t count = config_.head_dim / 4;
    for (int32_t i = 0; i < count; ++i) {
      Pair(i, i + count, Axis::kX, i, count);
      Pair(i + 2 * count, i + 3 * count, Axis::kY, i, count);
    }
    for (int32_t i = 0; i < config_.layers; ++i) {
      layers_.push_back(
          LoadLayer(fmt::format("{}encoder.layers.{}.", prefix, i), loader));
    }

    pooling_.scale = std::sqrt(static_cast<float>(width));
    if (config_.standardized) {
      pooling_.shift = loader.Vector(prefix + "std_bias", width);
      pooling_.gain = loader.Vector(prefix + "std_scale", width);
    }
    projection_ =
        loader.Matrix(std::string(kProjector) + "embedding_projection.weight",
                      text_width, width);
    Finish({prefix, kProjector}, loader);
  }

 private:
  Norm RmsNorm(const float* weight = nullptr) const {
    return {Norm::Kind::kRms, weight, nullptr, config_.norm_eps};
  }

  Clip LoadClip(const std::string& name, ModelLoader& loader) const {
    const Clip none;
    if (!config_.clipped) return none;
    return {LoadBound(name + "_min", none.low, loader),
            LoadBound(name + "_max", none.high, loader)};
  }

  // Projections that clip their input alike make one product.
  TowerLinear LoadLinear(const std::string& prefix,
                         const std::vector<Projection>& projections,
                         int32_t inputs, ModelLoader& loader) const {
    TowerLinear linear;
    std::vector<Weights> stacked;
    Clip input;
    for (size_t i = 0; i < projections.size(); ++i) {
      const std::string name = prefix + projections[i].name;
      const Clip own = LoadClip(name + ".input", loader);
      if (i > 0 && own != input) {
        linear.parts.push_back({loader.Load(stacked), input});
        stacked.clear();
      }
      input = own;
      linear.outputs[i] = LoadClip(name + ".output", loader);
      stacked.push_back(loader.FindMatrix(name + ".linear.weight",
                                          projections[i].outputs, inputs));
    }
    linear.parts.push_back({loader.Load(stacked), input});
    return linear;
  }

  TowerLayer LoadLayer(const std::string& prefix, ModelLoader& loader) const {
    const int32_t width = config_.width;
    const int32_t inner = config_.mlp_width;
    const int32_t queries = config_.q_heads * config_.head_dim;
    const int32_t keys = config_.kv_heads * config_.head_dim;
    const auto norm = [&](const char* name, int32_t size) {
      return RmsNorm(loader.Vector(prefix + name + ".weight", size));
    };
    const std::string attention = prefix + "self_attn.";
    const std::string mlp = prefix + "mlp.";
    return {
        .before_attention = norm("input_layernorm", width),
        .qkv = LoadLinear(
            attention,
            {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, width,
            loader),
        .head_norms = {norm("self_attn.q_norm", config_.head_dim),
                       norm("self_attn.k_norm", config_.head_dim), RmsNorm()},
        .output = LoadLinear(attention, {{"o_proj", width}}, queries, loader),
        .after_attention = norm("post_attention_layernorm", width),
        .before_mlp = norm("pre_feedforward_layernorm", width),
        .up = LoadLinear(mlp, {{"gate_proj", inner}, {"up_proj", inner}}, width,
                         loader),
        .down = LoadLinear(mlp, {{"down_proj", width}}, inner, loader),
        .after_mlp = norm("post_feedforward_layernorm", width)};
  }

  void Position(kernels::VisionOps& ops, const kernels::PatchGrid& grid,
                int32_t first, Rows embedded) const override {
    ops.AddPositions(table_, grid, first, embedded);
  }

  void Project(kernels::Ops& ops, const Delta& delta, Rows residual,
               Rows out) const override {
    kernels::VisionOps& vision = ops.vision();
    vision.AddNorm(delta.sums, delta.norm, residual, {}, {}, residual);
    const Rows pooled = Wide(out.rows, residual.cols);
    vision.Pool(residual, pooling_, pooled);
    vision.AddNorm({}, {}, pooled, RmsNorm(), {}, pooled);
    ops.MatMul(pooled, *projection_, nullptr, out);
  }

  kernels::PositionTable table_;
  kernels::Pooling pooling_;
  const kernels::Matrix* projection_ = nullptr;
};

}  // namespace

const TowerFamily kGemmaTower{"model.vision_tower.", Read,
                              LoadTower<GemmaTower>};

}  // namespace baton
