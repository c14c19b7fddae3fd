#include "engine/weights/checkpoint.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <nlohmann/json.hpp>
#include <thread>

#include "common/files.h"
#include "common/json.h"
#include "common/status.h"
#include "engine/weights/pytorch.h"
#include "engine/weights/safetensors.h"

namespace baton {
namespace {

using kernels::DType;

absl::StatusOr<TensorMap> MapShards(const std::string& dir,
                                    const WeightFormat& format) {
  const std::string index_path = dir + "/" + format.index;
  BATON_ASSIGN_OR_RETURN(const Json index, ReadJsonObject(index_path));
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object()) {
    return InvalidArgument("{}: it has no weight_map", index_path);
  }
  std::map<std::string, TensorMap> shards;
  TensorMap tensors;
  for (const auto& [name, file] : weight_map->items()) {
    if (!file.is_string()) {
      return InvalidArgument("{}: the file of tensor {} is not a string",
                             index_path, name);
    }
    const std::string path = dir + "/" + file.get<std::string>();
    if (!shards.contains(path)) {
      BATON_ASSIGN_OR_RETURN(shards[path], format.map(path));
    }
    if (!tensors.insert(shards[path].extract(name)).inserted) {
      return DataLoss("{}: it lacks tensor {}, which the index places there",
                      path, name);
    }
  }
  return tensors;
}

absl::StatusOr<TensorMap> MapFolder(const std::string& dir) {
  for (const WeightFormat& format : WeightFormats()) {
    const std::string file = dir + "/" + format.file;
    if (FileExists(file)) return format.map(file);
    if (FileExists(dir + "/" + format.index)) return MapShards(dir, format);
  }
  return NotFound(
      "{} has neither model.safetensors nor pytorch_model.bin, nor the "
      ".index.json of either",
      dir);
}

std::string ShapeText(const std::vector<int64_t>& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

absl::Status CheckBytes(std::string_view name, const StoredTensor& tensor,
                        size_t bytes) {
  if (tensor.bytes.size() == bytes) return absl::OkStatus();
  return DataLoss("{}: tensor {} has {} bytes, but its shape needs {}",
                  tensor.file->path(), name, tensor.bytes.size(), bytes);
}

template <typename Integer>
absl::StatusOr<std::vector<int64_t>> Widen(std::string_view name,
                                           const StoredTensor& tensor) {
  const auto size = static_cast<size_t>(tensor.shape.front());
  if (size > INT32_MAX) {
    return Unimplemented("{}: tensor {} has too many elements",
                         tensor.file->path(), name);
  }
  BATON_RETURN_IF_ERROR(CheckBytes(name, tensor, size * sizeof(Integer)));
  std::vector<int64_t> values(size);
  for (size_t i = 0; i < size; ++i) {
    Integer value;
    std::memcpy(&value, &tensor.bytes[i * sizeof(value)], sizeof(value));
    values[i] = value;
  }
  return values;
}

}  // namespace

std::span<const WeightFormat> WeightFormats() {
  static constexpr WeightFormat kFormats[] = {
      {"model.safetensors", "model.safetensors.index.json", MapSafetensors},
      {"pytorch_model.bin", "pytorch_model.bin.index.json", MapPytorch}};
  return kFormats;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& model_dir) {
  Checkpoint checkpoint;
  checkpoint.dir_ = model_dir;
  BATON_ASSIGN_OR_RETURN(checkpoint.tensors_, MapFolder(model_dir));
  for (const auto& [name, tensor] : checkpoint.tensors_)
    checkpoint.files_.insert(tensor.file.get());
  return checkpoint;
}

absl::Status Checkpoint::CheckUnchanged() const {
  for (const MappedFile* file : files_) {
    if (file->Changed())
      return DataLoss("{} was written to while in use", file->path());
  }
  return absl::OkStatus();
}

absl::StatusOr<const StoredTensor*> Checkpoint::Find(
    std::string_view name, const std::vector<int64_t>& shape) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    return NotFound("{}: the weights lack tensor {}", dir_, name);
  }
  const StoredTensor& tensor = found->second;
  if (tensor.shape != shape) {
    return InvalidArgument(
        "{}: tensor {} has shape {}, but config.json implies {}",
        tensor.file->path(), name, ShapeText(tensor.shape), ShapeText(shape));
  }
  return &tensor;
}

absl::StatusOr<kernels::HostMatrix> Checkpoint::Get(
    std::string_view name, const std::vector<int64_t>& shape) const {
  BATON_ASSIGN_OR_RETURN(const StoredTensor* found, Find(name, shape));
  const StoredTensor& tensor = *found;
  int64_t rows = 1;
  bool overflows = false;
  for (size_t i = 0; i + 1 < shape.size(); ++i) {
    overflows |= __builtin_mul_overflow(rows, shape[i], &rows);
  }
  if (overflows || rows > INT32_MAX || shape.back() > INT32_MAX) {
    return Unimplemented("{}: tensor {} has too many rows or columns",
                         tensor.file->path(), name);
  }
  kernels::HostMatrix matrix{.data = tensor.bytes.data(),
                             .rows = static_cast<int32_t>(rows),
                             .cols = static_cast<int32_t>(shape.back())};
  if (tensor.dtype == "BF16") {
    matrix.dtype = DType::kBFloat16;
  } else if (tensor.dtype == "F16") {
    matrix.dtype = DType::kFloat16;
  } else if (tensor.dtype != "F32") {
    return Unimplemented(
        "{}: tensor {} has type {}; F32, F16 and BF16 are supported",
        tensor.file->path(), name, tensor.dtype);
  }
  BATON_RETURN_IF_ERROR(CheckBytes(
      name, tensor, SizeOf(matrix.dtype) * matrix.rows * matrix.cols));
  return matrix;
}

absl::StatusOr<std::vector<int64_t>> Checkpoint::GetIntegers(
    std::string_view name, int64_t size) const {
  BATON_ASSIGN_OR_RETURN(const StoredTensor* tensor, Find(name, {size}));
  if (tensor->dtype == "I64") return Widen<int64_t>(name, *tensor);
  if (tensor->dtype == "I32") return Widen<int32_t>(name, *tensor);
  return InvalidArgument("{}: tensor {} has type {}, but must be I64 or I32",
                         tensor->file->path(), name, tensor->dtype);
}

std::string Checkpoint::Fingerprint() const {
  // Pieces of a fixed size keep one huge tensor from occupying one thread.
  constexpr size_t kPieceBytes = 32 << 20;
  constexpr unsigned kMaxThreads = 8;
  std::string summary;
  std::vector<std::span<const std::byte>> pieces;
  for (const auto& [name, tensor] : tensors_) {
    summary +=
        fmt::format("{} {} {}\n", name, tensor.dtype, ShapeText(tensor.shape));
    for (size_t at = 0; at < tensor.bytes.size(); at += kPieceBytes) {
      pieces.push_back(tensor.bytes.subspan(
          at, std::min(kPieceBytes, tensor.bytes.size() - at)));
    }
  }

  std::vector<XXH128_hash_t> hashes(pieces.size());
  {
    std::atomic<size_t> next = 0;
    std::vector<std::jthread> threads(
        std::clamp(std::thread::hardware_concurrency(), 1U, kMaxThreads));
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (size_t i = next++; i < pieces.size(); i = next++) {
          hashes[i] = XXH3_128bits(pieces[i].data(), pieces[i].size());
        }
      });
    }
  }
  summary.append(reinterpret_cast<const char*>(hashes.data()),
                 hashes.size() * sizeof(XXH128_hash_t));
  const XXH128_hash_t hash = XXH3_128bits(summary.data(), summary.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace baton
