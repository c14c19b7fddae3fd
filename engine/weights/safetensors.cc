#include "engine/weights/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>

#include "common/json.h"
#include "common/status.h"

namespace baton {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100 << 20;  // The format's own limit.

std::optional<std::vector<int64_t>> ReadSizes(const Json& entry,
                                              const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || item.get<int64_t>() < 0) {
      return std::nullopt;
    }
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

// The format forbids it, and a damaged offset would pass for other weights.
absl::Status CheckNoOverlap(const TensorMap& tensors) {
  std::vector<const TensorMap::value_type*> sorted;
  for (const auto& entry : tensors) {
    if (!entry.second.bytes.empty()) sorted.push_back(&entry);
  }
  std::ranges::sort(
      sorted, {}, [](const auto* entry) { return entry->second.bytes.data(); });
  for (size_t i = 1; i < sorted.size(); ++i) {
    const auto& [name, tensor] = *sorted[i - 1];
    if (tensor.bytes.data() + tensor.bytes.size() >
        sorted[i]->second.bytes.data()) {
      return DataLoss("tensors {} and {} overlap", name, sorted[i]->first);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> ReadTensors(const std::string& path) {
  BATON_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  const std::string_view text = file->text();
  uint64_t header_bytes;
  std::memcpy(&header_bytes, text.data(), sizeof(header_bytes));
  if (header_bytes >
      std::min(kMaxHeaderBytes, text.size() - sizeof(uint64_t))) {
    return DataLoss(
        "truncated, or not a safetensors file: its header claims {} of its {} "
        "bytes",
        header_bytes, text.size());
  }
  BATON_ASSIGN_OR_RETURN(
      const Json header,
      ParseJson(text.substr(sizeof(uint64_t), header_bytes)));
  if (!header.is_object()) return DataLoss("its header is not a JSON object");
  const auto data = file->bytes().subspan(sizeof(uint64_t) + header_bytes);

  TensorMap tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const auto shape = ReadSizes(entry, "shape");
    const auto range = ReadSizes(entry, "data_offsets");
    const auto dtype = entry.find("dtype");
    if (!shape || !range || range->size() != 2 || (*range)[0] > (*range)[1] ||
        dtype == entry.end() || !dtype->is_string()) {
      return DataLoss("the header's entry for tensor {} is malformed", name);
    }
    const auto begin = static_cast<size_t>((*range)[0]);
    const auto end = static_cast<size_t>((*range)[1]);
    if (end > data.size()) {
      return DataLoss("truncated: tensor {} ends {} bytes past its end", name,
                      end - data.size());
    }
    tensors[name] = {file, dtype->get<std::string>(), *shape,
                     data.subspan(begin, end - begin)};
  }
  BATON_RETURN_IF_ERROR(CheckNoOverlap(tensors));
  return tensors;
}

}  // namespace

absl::StatusOr<TensorMap> MapSafetensors(const std::string& path) {
  absl::StatusOr<TensorMap> tensors = ReadTensors(path);
  if (!tensors.ok()) return Annotate(tensors.status(), path);
  return tensors;
}

}  // namespace baton
