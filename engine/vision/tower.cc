#include "engine/vision/tower.h"

#include <algorithm>
#include <cmath>

#include "common/status.h"

namespace baton {
namespace {

using kernels::DType;
using kernels::HostMatrix;
using kernels::Norm;
using kernels::Rows;
using kernels::Slice;

// Enough rows for matrix products to reach their full speed.
constexpr int32_t kSlicePatches = 8192;

constexpr int32_t DivideUp(int32_t value, int32_t by) {
  return (value + by - 1) / by;
}

constexpr int32_t RoundUp(int32_t value, int32_t to) {
  return DivideUp(value, to) * to;
}

// GPUs take matrices whose widths are multiples of 8.
int32_t PaddedValues(const kernels::PatchFormat& format) {
  return RoundUp(format.values(), 8);
}

}  // namespace

Tower::Tower(const VisionConfig& config, int32_t text_width, bool gated,
             ModelLoader& loader)
    : config_(*config.tower),
      format_{.side = config_.patch_size, .frames = config_.frames},
      attention_scale_(1 / std::sqrt(static_cast<float>(config_.head_dim))),
      dtype_(loader.dtype()),
      gated_(gated),
      token_patches_(config_.merge_size * config_.merge_size) {
  const ImageFormat& image = *config.format;
  for (int channel = 0; channel < 3; ++channel) {
    format_.scale[channel] = image.rescale / image.deviation[channel];
    format_.offset[channel] = -image.mean[channel] / image.deviation[channel];
  }
  for (int32_t i = 0; i < config_.head_dim; ++i) host_turns_.push_back({i});
  if (const DeviceArena* arena = loader.arena()) {
    kernels::Device& device = arena->device();
    const std::string why =
        device.vision().Unsupported(config_.width, config_.head_dim);
    if (!why.empty()) {
      loader.Fail(
          Unimplemented("{} cannot run this vision tower: {}; try --device cpu",
                        device.info().name, why));
    }
  }

  const int32_t patches = config.max_image_tokens * token_patches_;
  slice_patches_ = RoundUp(std::min(patches, kSlicePatches),
                           kernels::PatchHeads::kSliceStep * token_patches_);
  const auto room = [&](const char* use, int64_t elements) {
    return loader.Workspace(use, elements * SizeOf(dtype_));
  };
  const auto rows = [&](const char* use, int32_t count, int32_t cols) {
    return Rows{room(use, int64_t{count} * cols), dtype_, count, cols, cols};
  };
  pixels_ = static_cast<uint8_t*>(loader.Workspace(
      "pixels", size_t{3} * patches * format_.side * format_.side));
  residual_ = rows("patch residual", patches, config_.width);
  attended_ =
      rows("attended patches", patches, config_.q_heads * config_.head_dim);
  narrow_ = rows("narrow patches", slice_patches_, config_.width);
  heads_ = {.q_heads = config_.q_heads,
            .kv_heads = config_.kv_heads,
            .head_dim = config_.head_dim,
            .grid = {patches, 1}};
  heads_.data = room("patch heads",
                     std::max(heads_.heads() * heads_.head_elements(),
                              int64_t{config.max_image_tokens} * text_width));
  out_ = {heads_.data, dtype_, config.max_image_tokens, text_width, text_width};
  const int32_t widest = std::max(
      {PaddedValues(format_), heads_.heads() * config_.head_dim, config_.width,
       (gated ? 2 : 1) * config_.mlp_width, config_.projector_width});
  wide_ = room("wide patches", int64_t{slice_patches_} * widest);
}

void Tower::LoadEmbedding(const std::string& name,
                          const std::vector<int64_t>& shape,
                          ModelLoader& loader) {
  const HostMatrix stored = loader.Tensor(name, shape);
  DeviceArena* arena = loader.arena();
  if (arena == nullptr) return;
  const int32_t cols = PaddedValues(format_);
  const size_t row_bytes = cols * SizeOf(dtype_);
  padded_embedding_.resize(config_.width * row_bytes);
  for (int32_t row = 0; row < config_.width; ++row) {
    kernels::Convert(static_cast<const std::byte*>(stored.data) +
                         row * stored.BytesOf(format_.values()),
                     stored.dtype, &padded_embedding_[row * row_bytes], dtype_,
                     format_.values());
  }
  const HostMatrix padded = {padded_embedding_.data(), dtype_, config_.width,
                             cols};
  embedding_.weight = arena->Matrix({&padded, 1}, dtype_);
}

void Tower::Pair(int32_t first, int32_t second, Axis axis, int32_t index,
                 int32_t count) {
  const auto frequency = static_cast<float>(
      std::pow(config_.theta, -static_cast<double>(index) / count));
  const float x = axis == Axis::kX ? frequency : 0;
  const float y = axis == Axis::kY ? frequency : 0;
  host_turns_[first] = {second, -x, -y};
  host_turns_[second] = {first, x, y};
}

void Tower::Finish(std::initializer_list<std::string_view> scopes,
                   ModelLoader& loader) {
  if (DeviceArena* arena = loader.arena()) {
    turns_ = arena->Copy<kernels::Turn>(host_turns_);
  }
  loader.Fail(loader.Finish(scopes));
}

Rows Tower::Encode(kernels::Device& device, const PromptImage& image) {
  const int32_t merge = config_.merge_size;
  const int32_t side = format_.side * merge;
  kernels::PatchHeads heads = heads_;
  heads.grid = {DivideUp(image.width, side) * merge,
                DivideUp(image.height, side) * merge, merge};
  const int32_t patches = heads.grid.patches();
  const int32_t slice =
      RoundUp(DivideUp(patches, DivideUp(patches, slice_patches_)),
              kernels::PatchHeads::kSliceStep * token_patches_);

  kernels::VisionOps& ops = device.vision();
  device.Upload(image.pixels->data(), pixels_, image.pixels->size());
  for (int32_t first = 0; first < patches; first += slice) {
    const Rows residual =
        Slice(residual_, first, std::min(slice, patches - first));
    const Rows values = Wide(residual.rows, PaddedValues(format_));
    ops.CutPatches({pixels_, image.width, image.height}, format_, heads.grid,
                   first, values);
    device.MatMul(values, *embedding_.weight, embedding_.bias, residual);
    Position(ops, heads.grid, first, residual);
    Begin(device, layers_.front(), {}, residual, first, heads);
  }
  for (auto layer = layers_.begin(); layer != layers_.end(); ++layer) {
    ops.Attend(heads, attention_scale_, layer->output.parts.front().input,
               attended_.First(patches));
    for (int32_t first = 0; first < patches; first += slice) {
      const int32_t count = std::min(slice, patches - first);
      const Rows residual = Slice(residual_, first, count);
      const Delta delta =
          End(device, *layer, Slice(attended_, first, count), residual);
      if (layer + 1 != layers_.end()) {
        Begin(device, layer[1], delta, residual, first, heads);
      } else {
        Project(device, delta, residual,
                Slice(out_, first / token_patches_, count / token_patches_));
      }
    }
  }
  return out_.First(patches / token_patches_);
}

void Tower::Begin(kernels::Ops& ops, const TowerLayer& layer,
                  const Delta& delta, Rows residual, int32_t first,
                  const kernels::PatchHeads& heads) const {
  kernels::StoreHeadsArgs args = {
      .qkv = NormAndMultiply(ops, delta, residual, layer.before_attention,
                             layer.qkv),
      .bias = layer.qkv.bias,
      .turns = turns_};
  std::ranges::copy(layer.qkv.outputs, args.clips);
  std::ranges::copy(layer.head_norms, args.norms);
  ops.vision().StoreHeads(args, first, heads);
}

Tower::Delta Tower::End(kernels::Ops& ops, const TowerLayer& layer,
                        Rows attended, Rows residual) const {
  const Rows wide = NormAndMultiply(
      ops, Multiply(ops, attended, layer.output, layer.after_attention),
      residual, layer.before_mlp, layer.up);
  const int32_t width = config_.mlp_width;
  const Rows inner = wide.Columns(0, width);
  kernels::Sums up;
  if (gated_) up = {wide.Columns(width, width), nullptr, layer.up.outputs[1]};
  ops.vision().Activate({inner, layer.up.bias, layer.up.outputs[0]},
                        config_.gelu, up, layer.down.parts.front().input,
                        inner);
  return Multiply(ops, inner, layer.down, layer.after_mlp);
}

Rows Tower::NormAndMultiply(kernels::Ops& ops, const Delta& delta,
                            Rows residual, const Norm& norm,
                            const TowerLinear& linear) const {
  int32_t cols = 0;
  for (const TowerLinear::Part& part : linear.parts)
    cols += part.weight->rows();
  const Rows normed = narrow_.First(residual.rows);
  const Rows out = Wide(residual.rows, cols);
  int32_t col = 0;
  for (const auto& [weight, clip] : linear.parts) {
    ops.vision().AddNorm(col == 0 ? delta.sums : kernels::Sums{}, delta.norm,
                         residual, norm, clip, normed);
    ops.MatMul(normed, *weight, nullptr, out.Columns(col, weight->rows()));
    col += weight->rows();
  }
  return out;
}

Tower::Delta Tower::Multiply(kernels::Ops& ops, Rows x,
                             const TowerLinear& linear,
                             const Norm& norm) const {
  const Rows sums = narrow_.First(x.rows);
  ops.MatMul(x, *linear.parts.front().weight, nullptr, sums);
  return {{sums, linear.bias, linear.outputs[0]}, norm};
}

Rows Tower::Merged(Rows rows) const {
  const int32_t cols = rows.cols * token_patches_;
  return {rows.data, rows.dtype, rows.rows / token_patches_, cols, cols};
}

void Tower::RunMlp(kernels::Ops& ops, Rows x, const Linear& first,
                   const Linear& second, Rows out) const {
  const Rows inner = Wide(x.rows, first.weight->rows());
  ops.MatMul(x, *first.weight, nullptr, inner);
  ops.vision().Activate({inner, first.bias}, kernels::Gelu::kExact, {}, {},
                        inner);
  ops.MatMul(inner, *second.weight, second.bias, out);
}

Norm LoadLayerNorm(const std::string& name, int32_t width, float eps,
                   ModelLoader& loader) {
  return {Norm::Kind::kLayer, loader.Vector(name + ".weight", width),
          loader.Vector(name + ".bias", width), eps};
}

Linear LoadBiased(const std::string& name, int64_t outputs, int64_t inputs,
                  ModelLoader& loader) {
  return loader.Projections(name, {{"", outputs}}, inputs, /*has_bias=*/true);
}

const float* LoadTable(const std::string& name, int32_t groups, int32_t rows,
                       int32_t kept, int32_t width, ModelLoader& loader) {
  const HostMatrix stored = loader.Tensor(name, {groups, rows, width});
  DeviceArena* arena = loader.arena();
  if (arena == nullptr) return nullptr;
  const size_t size = static_cast<size_t>(kept) * width;
  std::vector<float> values(groups * size);
  for (int32_t group = 0; group < groups; ++group) {
    kernels::Convert(stored.Row(group * rows), stored.dtype,
                     &values[group * size], DType::kFloat32, size);
  }
  return arena->Floats(values);
}

}  // namespace baton
