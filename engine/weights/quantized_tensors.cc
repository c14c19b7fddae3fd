#include "engine/weights/quantized_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <utility>

#include "common/status.h"
#include "kernels/weight_codec.h"

namespace baton {
namespace {

using Entry = TensorMap::value_type;
using kernels::Encoding;
using kernels::HostMatrix;
using kernels::Scales;
using kernels::ScaleType;
using Shape = std::vector<int64_t>;

int64_t DivideUp(int64_t value, int64_t by) { return (value + by - 1) / by; }

int64_t CountOf(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

const Entry* FindFirst(const TensorMap& tensors, const std::string& name,
                       std::initializer_list<const char*> suffixes) {
  for (const char* suffix : suffixes) {
    const auto found = tensors.find(name + suffix);
    if (found != tensors.end()) return &*found;
  }
  return nullptr;
}

// Tools differ in which sizes of 1 they keep.
bool HasShape(const Entry& entry, Shape shape) {
  Shape actual = entry.second.shape;
  if (actual.size() != shape.size()) {
    std::erase(actual, 1);
    std::erase(shape, 1);
  }
  return actual == shape;
}

absl::Status Check(const Entry& entry, const Shape& shape, size_t size) {
  const auto& [name, tensor] = entry;
  if (!HasShape(entry, shape)) {
    return InvalidArgument(
        "{}: tensor {} has shape [{}], but config.json implies [{}]",
        tensor.file->path(), name, fmt::join(tensor.shape, ", "),
        fmt::join(shape, ", "));
  }
  if (tensor.bytes.size() == CountOf(shape) * size) return absl::OkStatus();
  return DataLoss("{}: tensor {} has {} bytes, but its shape needs {}",
                  tensor.file->path(), name, tensor.bytes.size(),
                  CountOf(shape) * size);
}

absl::StatusOr<ScaleType> ScaleTypeOf(const Entry& entry) {
  constexpr std::pair<std::string_view, ScaleType> kTypes[] = {
      {"F32", ScaleType::kFloat32},      {"BF16", ScaleType::kBFloat16},
      {"F16", ScaleType::kFloat16},      {"F8_E4M3", ScaleType::kFp8},
      {"F8_E8M0", ScaleType::kExponent}, {"U8", ScaleType::kExponent}};
  for (const auto& [name, type] : kTypes) {
    if (entry.second.dtype == name) return type;
  }
  return Unimplemented("{}: tensor {} has type {}, which no scale can have",
                       entry.second.file->path(), entry.first,
                       entry.second.dtype);
}

class Reader {
 public:
  Reader(const Shape& shape, const Entry& codes, const Entry& scales)
      : leading_(shape.begin(), shape.end() - 2),
        codes_(codes),
        scales_(scales),
        matrix_{.data = codes.second.bytes.data(),
                .rows = static_cast<int32_t>(shape[shape.size() - 2]),
                .cols = static_cast<int32_t>(shape.back()),
                .scales = {.data = scales.second.bytes.data()}} {}

  absl::StatusOr<std::vector<HostMatrix>> Read(const WeightScheme& expected,
                                               const Entry* global) {
    BATON_ASSIGN_OR_RETURN(matrix_.scales.type, ScaleTypeOf(scales_));
    BATON_RETURN_IF_ERROR(ReadCodes());
    BATON_RETURN_IF_ERROR(ReadBlocks(expected));
    const int64_t count = CountOf(leading_);
    std::vector<HostMatrix> matrices(count, matrix_);
    for (int32_t i = 0; i < count; ++i) {
      const auto part_of = [&](const Entry& entry) {
        return &entry.second.bytes[entry.second.bytes.size() / count * i];
      };
      matrices[i].data = part_of(codes_);
      matrices[i].scales.data = part_of(scales_);
      if (global == nullptr) continue;
      BATON_ASSIGN_OR_RETURN(matrices[i].scales.global, ReadGlobal(*global, i));
    }
    return matrices;
  }

 private:
  Shape With(std::initializer_list<int64_t> sizes) const {
    Shape shape = leading_;
    shape.insert(shape.end(), sizes);
    return shape;
  }

  absl::Status ReadCodes() {
    const int64_t rows = matrix_.rows;
    const int64_t cols = matrix_.cols;
    const auto& [name, tensor] = codes_;
    if (tensor.dtype == "F8_E4M3") {
      matrix_.encoding = Encoding::kFp8;
      return Check(codes_, With({rows, cols}), 1);
    }
    if (tensor.dtype == "I32") {
      matrix_.encoding = Encoding::kInt4;
      matrix_.stride = static_cast<int32_t>(DivideUp(cols, 8) * 8);
      return Check(codes_, With({rows, DivideUp(cols, 8)}), 4);
    }
    const ScaleType type = matrix_.scales.type;
    if (type != ScaleType::kFp8 && type != ScaleType::kExponent) {
      return InvalidArgument(
          "{}: tensor {} has type {}, but FP4 weights have F8_E4M3 or U8 "
          "scales",
          scales_.second.file->path(), scales_.first, scales_.second.dtype);
    }
    matrix_.encoding =
        type == ScaleType::kFp8 ? Encoding::kNvFp4 : Encoding::kMxFp4;
    const bool in_blocks = name.ends_with("_blocks");
    const int64_t unit = in_blocks ? 32 : 2;
    matrix_.stride = static_cast<int32_t>(DivideUp(cols, unit) * unit);
    return Check(codes_,
                 in_blocks ? With({rows, DivideUp(cols, unit), 16})
                           : With({rows, DivideUp(cols, unit)}),
                 1);
  }

  // Sets the blocks, and returns the shape that their scales then have.
  Shape Assume(const WeightScheme& scheme) {
    Scales& scales = matrix_.scales;
    scales.block_rows =
        scheme.block_rows > 0 ? scheme.block_rows : matrix_.rows;
    scales.block_cols =
        scheme.block_cols > 0 ? scheme.block_cols : matrix_.cols;
    scales.stride =
        static_cast<int32_t>(DivideUp(matrix_.cols, scales.block_cols));
    return With({DivideUp(matrix_.rows, scales.block_rows), scales.stride});
  }

  // If the config has no word on this matrix, the usual blocks are tried.
  absl::Status ReadBlocks(const WeightScheme& expected) {
    const Encoding encoding = matrix_.encoding;
    std::vector<WeightScheme> schemes;
    if (encoding == expected.encoding) schemes.push_back(expected);
    if (encoding == Encoding::kFp8) {
      schemes.insert(schemes.end(),
                     {{encoding, 128, 128}, {encoding, 1}, {encoding}});
    } else {
      schemes.push_back({encoding, 1, encoding == Encoding::kNvFp4 ? 16 : 32});
    }
    const bool has_blocks =
        encoding == expected.encoding && expected.block_cols > 0;
    const auto fit = std::ranges::find_if(schemes, [&](const auto& scheme) {
      return HasShape(scales_, Assume(scheme));
    });
    return Check(scales_,
                 Assume(has_blocks || fit == schemes.end() ? schemes[0] : *fit),
                 SizeOf(matrix_.scales.type));
  }

  // ModelOpt's multiplies, and compressed-tensors' divides.
  absl::StatusOr<float> ReadGlobal(const Entry& entry, int32_t index) const {
    BATON_ASSIGN_OR_RETURN(const ScaleType type, ScaleTypeOf(entry));
    const bool shared = HasShape(entry, {});
    BATON_RETURN_IF_ERROR(
        Check(entry, shared ? Shape{} : leading_, SizeOf(type)));
    const float stored = kernels::ScaleAt({entry.second.bytes.data(), type}, 0,
                                          shared ? 0 : index);
    const float scale =
        entry.first.ends_with("_global_scale") ? 1 / stored : stored;
    if (std::isfinite(scale)) return scale;
    return DataLoss("{}: tensor {} is {}, which is no scale",
                    entry.second.file->path(), entry.first, stored);
  }

  const Shape leading_;  // The count of matrices, if there are several.
  const Entry& codes_;
  const Entry& scales_;
  HostMatrix matrix_;  // The first.
};

}  // namespace

const Entry* FindCodes(const TensorMap& tensors, const std::string& name) {
  return FindFirst(tensors, name, {"", "_packed", "_blocks"});
}

bool HoldsCodes(const StoredTensor& tensor) {
  return tensor.dtype == "F8_E4M3" || tensor.dtype == "U8" ||
         tensor.dtype == "I32";
}

absl::StatusOr<std::vector<HostMatrix>> ReadQuantized(
    const TensorMap& tensors, const std::string& name, const Shape& shape,
    const WeightScheme& expected, std::set<std::string>& used) {
  const Entry* codes = FindCodes(tensors, name);
  const Entry* scales =
      FindFirst(tensors, name, {"_scale_inv", "_scale", "_scales"});
  const Entry* global = FindFirst(tensors, name, {"_scale_2", "_global_scale"});
  const auto lacks = [&](const char* one, const char* other) {
    return NotFound("{}: tensor {} is quantised, but has no {}{} or {}{}",
                    codes->second.file->path(), codes->first, name, one, name,
                    other);
  };
  if (scales == nullptr) return lacks("_scale_inv", "_scale");
  if (global == nullptr && codes->second.dtype == "U8" &&
      scales->second.dtype == "F8_E4M3") {
    return lacks("_scale_2", "_global_scale");
  }
  for (const Entry* entry : {codes, scales, global}) {
    if (entry != nullptr) used.insert(entry->first);
  }
  return Reader(shape, *codes, *scales).Read(expected, global);
}

bool IsCalibration(std::string_view name) {
  constexpr std::string_view kEndings[] = {
      "input_scale", "input_global_scale", "activation_scale", ".output_scale",
      ".q_scale",    ".k_scale",           ".v_scale",         ".kv_scale",
      ".prob_scale", ".weight_shape"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) {
    return name.ends_with(ending);
  });
}

}  // namespace baton
