#include "engine/model/model_loader.h"

#include <algorithm>

#include "common/status.h"

namespace baton {

void ModelLoader::Append(const std::string& name,
                         const std::vector<int64_t>& shape, Parts& parts) {
  used_.insert(name);
  const absl::StatusOr<kernels::HostMatrix> matrix =
      checkpoint_->Get(name, shape);
  status_.Update(matrix.status());
  if (matrix.ok()) parts.push_back(*matrix);
}

const float* ModelLoader::Vector(const std::string& name, int64_t size) {
  Parts parts;
  Append(name, {size}, parts);
  return arena() != nullptr ? arena_->Vector(parts, dtype_) : nullptr;
}

const kernels::Matrix* ModelLoader::Matrix(const std::string& name,
                                           int64_t rows, int64_t cols) {
  Parts parts;
  Append(name, {rows, cols}, parts);
  return arena() != nullptr ? arena_->Matrix(parts, dtype_) : nullptr;
}

Linear ModelLoader::Projections(
    const std::string& prefix,
    std::initializer_list<std::pair<const char*, int64_t>> projections,
    int64_t inputs, bool has_bias) {
  Parts weights;
  Parts biases;
  for (const auto& [name, outputs] : projections) {
    Append(prefix + name + ".weight", {outputs, inputs}, weights);
    if (has_bias) Append(prefix + name + ".bias", {outputs}, biases);
  }
  if (arena() == nullptr) return {};
  return {arena_->Matrix(weights, dtype_), arena_->Vector(biases, dtype_)};
}

void ModelLoader::Ignore(std::string_view prefix) {
  const TensorMap& tensors = checkpoint_->tensors();
  for (auto next = tensors.lower_bound(prefix);
       next != tensors.end() && next->first.starts_with(prefix); ++next) {
    used_.insert(next->first);
  }
}

kernels::Rows ModelLoader::Activations(const std::string& use, int32_t cols) {
  if (arena() == nullptr) return {};
  const auto [place, is_new] = activations_.try_emplace({use, cols});
  if (is_new) place->second = arena_->Rows(dtype_, limits_.rows, cols);
  return place->second;
}

const float* ModelLoader::Rotations(const RopeConfig& rope, int32_t dim) {
  if (arena() == nullptr) return nullptr;
  const auto [place, is_new] = rotations_.try_emplace({rope.Describe(), dim});
  if (is_new) {
    place->second = arena_->Floats(MakeRotations(rope, dim, limits_.positions));
  }
  return place->second;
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
    if (matters && !used_.contains(name)) {
      return InvalidArgument(
          "{}: tensor {} has no place in the model that config.json describes",
          entry.second.file->path(), name);
    }
  }
  return arena_ != nullptr ? arena_->status() : absl::OkStatus();
}

void ModelLoader::Switch(const Checkpoint& checkpoint) {
  checkpoint_ = &checkpoint;
  used_.clear();
}

}  // namespace baton
