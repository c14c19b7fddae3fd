#include "engine/model/model_loader.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "common/status.h"
#include "engine/weights/quantized_tensors.h"

namespace baton {

using kernels::DType;
using kernels::Encoding;
using kernels::HostMatrix;

namespace {

// Describes a matrix that is only to be counted.
void Assume(const WeightScheme& scheme, HostMatrix& matrix) {
  matrix.encoding = scheme.encoding;
  matrix.scales = {
      .type = scheme.encoding == Encoding::kNvFp4
                  ? kernels::ScaleType::kFp8
                  : kernels::ScaleType::kFloat32,
      .block_rows = scheme.block_rows > 0 ? scheme.block_rows : matrix.rows,
      .block_cols = scheme.block_cols > 0 ? scheme.block_cols : matrix.cols};
}

}  // namespace

Projection OwnHeads(std::string name, int32_t heads, int32_t size,
                    bool has_bias, const Shard& shard) {
  return {std::move(name), int64_t{heads} * size, has_bias,
          Times(shard.Heads(heads), size)};
}

int32_t KeptOutputs(const std::vector<Projection>& projections) {
  int32_t width = 0;
  for (const Projection& part : projections) {
    width += part.kept.CountOf(part.outputs);
  }
  return width;
}

bool ModelLoader::HasAnyUnder(std::string_view prefix) const {
  const auto next = checkpoint_->tensors().lower_bound(prefix);
  return next != checkpoint_->tensors().end() &&
         next->first.starts_with(prefix);
}

bool ModelLoader::HasMatrix(const std::string& name) const {
  return FindCodes(checkpoint_->tensors(), name) != nullptr;
}

HostMatrix ModelLoader::FindPlain(const std::string& name,
                                  const std::vector<int64_t>& shape) {
  used_.insert(name);
  if (!status_.ok()) return {};
  const absl::StatusOr<HostMatrix> matrix = Find(name, shape);
  status_ = matrix.status();
  return matrix.value_or(HostMatrix{});
}

HostMatrix ModelLoader::Tensor(const std::string& name,
                               const std::vector<int64_t>& shape) {
  weight_bytes_ +=
      std::reduce(shape.begin(), shape.end(),
                  static_cast<int64_t>(SizeOf(dtype_)), std::multiplies());
  return FindPlain(name, shape);
}

std::vector<Weights> ModelLoader::FindWeights(
    const std::string& name, const std::vector<int64_t>& shape) {
  const auto count = static_cast<int32_t>(shape.size() == 3 ? shape[0] : 1);
  const auto rows = static_cast<int32_t>(shape[shape.size() - 2]);
  const auto cols = static_cast<int32_t>(shape.back());
  const WeightScheme scheme = quantization_.SchemeOf(name);
  const auto* codes = FindCodes(checkpoint_->tensors(), name);
  std::vector<Weights> matrices(count, {{.rows = rows, .cols = cols}});
  if (codes != nullptr && HoldsCodes(codes->second) && !quantization_.empty() &&
      !quantization_.at_load()) {
    const auto found =
        ReadQuantized(checkpoint_->tensors(), name, shape, scheme, used_);
    status_.Update(found.status());
    for (int32_t i = 0; found.ok() && i < count; ++i) {
      matrices[i].stored = (*found)[i];
    }
  } else if (const HostMatrix whole = FindPlain(name, shape); status_.ok()) {
    for (int32_t i = 0; i < count; ++i) {
      matrices[i].stored = whole.RowsIn({i * rows, rows});
    }
  } else if (scheme.encoding != Encoding::kPlain && !quantization_.at_load()) {
    for (Weights& matrix : matrices) Assume(scheme, matrix.stored);
  }
  for (Weights& matrix : matrices) {
    if (name.find("embed_tokens") != std::string::npos) {
      matrix = matrix.Plain();
    } else if (quantization_.at_load() && scheme.encoding != Encoding::kPlain) {
      matrix.conversion = Weights::Conversion::kToFp8;
    }
  }
  return matrices;
}

Weights ModelLoader::FindMatrix(const std::string& name, int64_t rows,
                                int64_t cols) {
  return FindWeights(name, {rows, cols}).front();
}

std::vector<Weights> ModelLoader::FindMatrices(const std::string& name,
                                               int64_t count, int64_t rows,
                                               int64_t cols) {
  return FindWeights(name, {count, rows, cols});
}

std::vector<float> ModelLoader::Floats(const std::string& name, int64_t size,
                                       DType rounding) {
  const HostMatrix stored = Tensor(name, {size});
  if (arena() == nullptr) return {};
  std::vector<float> values(size);
  kernels::Convert(stored.data, stored.dtype, values.data(), DType::kFloat32,
                   size);
  if (rounding == DType::kBFloat16) {
    for (float& value : values) {
      value = kernels::BFloat16ToFloat(kernels::FloatToBFloat16(value));
    }
  }
  return values;
}

const float* ModelLoader::Vector(const std::string& name, int64_t size,
                                 float offset) {
  std::vector<float> values = Floats(name, size, dtype_);
  for (float& value : values) value += offset;
  return arena() != nullptr ? arena_->Floats(values) : nullptr;
}

const float* ModelLoader::ExactVector(const std::string& name, int64_t size) {
  const std::vector<float> values = Floats(name, size, DType::kFloat32);
  return arena() != nullptr ? arena_->Floats(values) : nullptr;
}

const kernels::Matrix* ModelLoader::Load(const std::vector<Weights>& parts) {
  std::vector<HostMatrix> converted;
  for (const Weights& part : parts) {
    weight_bytes_ += part.Bytes(dtype_);
    if (arena() != nullptr) converted.push_back(part.Converted(dtype_));
  }
  return arena() != nullptr ? arena_->Matrix(converted, dtype_) : nullptr;
}

const kernels::ExpertWeights* ModelLoader::Load(
    std::vector<StoredExpert> experts, kernels::ExpertShape& shape) {
  std::vector<Weights*> matrices;
  for (auto& [gate, up, down] : experts) {
    matrices.insert(matrices.end(), {&gate, &up, &down});
  }
  // One kernel runs them all, so a mixture of encodings is widened.
  const bool alike = std::ranges::all_of(matrices, [&](const Weights* matrix) {
    return matrix->encoding() == matrices.front()->encoding();
  });
  for (Weights* matrix : matrices) {
    if (!alike) *matrix = matrix->Plain();
    shape.encoding = matrix->encoding();
    weight_bytes_ += matrix->Bytes(dtype_);
  }
  return arena() != nullptr ? arena_->Experts(shape, experts) : nullptr;
}

Linear ModelLoader::Projections(const std::string& prefix,
                                const std::vector<Projection>& projections,
                                int64_t inputs, kernels::Range kept_inputs) {
  const bool any_bias = std::ranges::any_of(projections, &Projection::has_bias);
  std::vector<Weights> weights;
  std::vector<float> biases;
  for (const auto& [name, outputs, has_bias, kept] : projections) {
    weights.push_back(FindMatrix(prefix + name + ".weight", outputs, inputs)
                          .Part(kept, kept_inputs));
    if (!any_bias) continue;
    const std::vector<float> bias =
        has_bias ? Floats(prefix + name + ".bias", outputs, dtype_)
                 : std::vector<float>(outputs);
    if (bias.empty()) continue;
    const auto first = bias.begin() + kept.first;
    biases.insert(biases.end(), first, first + kept.CountOf(outputs));
  }
  const kernels::Matrix* matrix = Load(weights);
  if (arena() == nullptr) return {};
  const bool biased = any_bias && kept_inputs.first == 0;
  return {matrix, biased ? arena_->Floats(biases) : nullptr};
}

Linear ModelLoader::Projections(
    const std::string& prefix,
    std::initializer_list<std::pair<const char*, int64_t>> projections,
    int64_t inputs, bool has_bias) {
  std::vector<Projection> all;
  for (const auto& [name, outputs] : projections)
    all.push_back({name, outputs, has_bias});
  return Projections(prefix, all, inputs);
}

void ModelLoader::Ignore(std::string_view prefix) {
  const TensorMap& tensors = checkpoint_->tensors();
  for (auto next = tensors.lower_bound(prefix);
       next != tensors.end() && next->first.starts_with(prefix); ++next) {
    used_.insert(next->first);
  }
}

void* ModelLoader::Workspace(const std::string& use, size_t bytes) {
  const auto [place, is_new] = workspaces_.try_emplace({use, bytes});
  if (is_new && bytes > 0) {
    working_bytes_ += static_cast<int64_t>(bytes);
    if (arena() != nullptr) place->second = arena_->Array<std::byte>(bytes);
  }
  return place->second;
}

kernels::Rows ModelLoader::Activations(const std::string& use, int32_t cols,
                                       DType dtype) {
  const int64_t stride = DeviceArena::StrideOf(cols);
  void* data = Workspace(fmt::format("{} {}", use, cols),
                         SizeOf(dtype) * limits_.rows * stride);
  return {data, dtype, limits_.rows, cols, stride};
}

const float* ModelLoader::Rotations(const RopeConfig& rope) {
  const std::string use = rope.Describe();
  const size_t bytes = sizeof(float) * limits_.positions * rope.dim;
  const bool is_new = !workspaces_.contains({use, bytes});
  void* table = Workspace(use, bytes);
  if (is_new && table != nullptr) {
    arena_->device().Upload(MakeRotations(rope, limits_.positions).data(),
                            table, bytes);
  }
  return static_cast<const float*>(table);
}

absl::Status ModelLoader::Finish(
    std::initializer_list<std::string_view> scopes) const {
  BATON_RETURN_IF_ERROR(status_);
  for (const auto& entry : checkpoint_->tensors()) {
    const std::string& name = entry.first;
    // Old checkpoints store RoPE's frequencies.
    const bool matters = std::ranges::any_of(scopes,
                                             [&](std::string_view scope) {
                                               return name.starts_with(scope);
                                             }) &&
                         name.find(".rotary_emb.") == std::string::npos;
    if (matters && !used_.contains(name) &&
        (quantization_.empty() || !IsCalibration(name))) {
      return InvalidArgument(
          "{}: tensor {} has no place in the model that config.json describes",
          entry.second.file->path(), name);
    }
  }
  return arena_ != nullptr ? arena_->status() : absl::OkStatus();
}

void ModelLoader::Switch(const Checkpoint& checkpoint) {
  if (checkpoint_ != &checkpoint) quantization_ = {};
  checkpoint_ = &checkpoint;
  used_.clear();
}

}  // namespace baton
