#include "engine/weights/pytorch.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "common/status.h"
#include "engine/weights/pickle.h"
#include "engine/weights/zip.h"

namespace baton {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter =
    "torch._utils._rebuild_parameter";
constexpr size_t kMaxRank = 8;

struct StorageType {
  std::string_view global;
  const char* dtype;
  uint64_t bytes;
};

constexpr StorageType kStorageTypes[] = {
    {"torch.BFloat16Storage", "BF16", 2}, {"torch.HalfStorage", "F16", 2},
    {"torch.FloatStorage", "F32", 4},     {"torch.DoubleStorage", "F64", 8},
    {"torch.LongStorage", "I64", 8},      {"torch.IntStorage", "I32", 4},
    {"torch.ShortStorage", "I16", 2},     {"torch.CharStorage", "I8", 1},
    {"torch.ByteStorage", "U8", 1},       {"torch.BoolStorage", "BOOL", 1}};

const StorageType* FindStorageType(std::string_view global) {
  const auto* type =
      std::ranges::find(kStorageTypes, global, &StorageType::global);
  return type == std::end(kStorageTypes) ? nullptr : type;
}

bool IsKnownGlobal(std::string_view global) {
  return global == kRebuildTensor || global == kRebuildParameter ||
         FindStorageType(global) != nullptr;
}

bool IsTupleOf(const PickleValue& value, std::initializer_list<Kind> kinds) {
  return value.kind == Kind::kTuple &&
         std::ranges::equal(value.items, kinds, {}, &PickleValue::kind);
}

// Null unless `value` is a call of `global`.
const PickleValue* ArgumentsOf(const PickleValue& value,
                               std::string_view global) {
  const bool calls =
      value.kind == Kind::kCall && value.items[0]->text == global;
  return calls ? value.items[1] : nullptr;
}

std::optional<std::vector<int64_t>> ReadSizes(const PickleValue& tuple) {
  if (tuple.items.size() > kMaxRank) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const PickleValue* item : tuple.items) {
    if (item->kind != Kind::kInteger || item->integer < 0) return std::nullopt;
    sizes.push_back(item->integer);
  }
  return sizes;
}

// The number of elements, if they are contiguous.
absl::StatusOr<uint64_t> CountElements(const std::vector<int64_t>& shape,
                                       const std::vector<int64_t>& strides) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t count = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != count) {
      return Unimplemented(
          "it is not contiguous (shape [{}], strides [{}]); save it after "
          ".contiguous()",
          fmt::join(shape, ", "), fmt::join(strides, ", "));
    }
    if (__builtin_mul_overflow(count, shape[i], &count)) {
      return DataLoss("its size overflows");
    }
  }
  return count;
}

// The archive's members, which share one folder.
struct Records {
  ZipMembers members;
  std::string folder;

  absl::StatusOr<std::string_view> Get(const std::string& name) const {
    const auto found = members.find(folder + name);
    if (found != members.end()) return found->second;
    return DataLoss("the archive lacks {}{}", folder, name);
  }
};

absl::StatusOr<Records> ReadRecords(std::string_view file) {
  // The start of a pickled magic number.
  if (file.starts_with("\x80\x02\x8a\x0a")) {
    return Unimplemented(
        "it has the format of PyTorch before 1.6; load it and save it again");
  }
  Records records;
  BATON_ASSIGN_OR_RETURN(records.members, ReadZip(file));
  if (!records.members.empty()) {
    const std::string_view name = records.members.begin()->first;
    records.folder = name.substr(0, name.find('/') + 1);
  }
  if (records.Get("byteorder").value_or("little") != "little") {
    return Unimplemented("its byteorder is not little");
  }
  return records;
}

struct Storage {
  const StorageType* type;
  std::string_view bytes;
};

// The id is ("storage", type, key, device, elements).
absl::StatusOr<Storage> ReadStorage(const PickleValue& id,
                                    const Records& records) {
  const bool shaped =
      IsTupleOf(id, {Kind::kString, Kind::kGlobal, Kind::kString, Kind::kString,
                     Kind::kInteger});
  const StorageType* type =
      shaped ? FindStorageType(id.items[1]->text) : nullptr;
  if (type == nullptr || id.items[0]->text != "storage") {
    return DataLoss("its storage is malformed");
  }
  BATON_ASSIGN_OR_RETURN(const std::string_view bytes,
                         records.Get("data/" + id.items[2]->text));
  const int64_t elements = id.items[4]->integer;
  if (bytes.size() / type->bytes != static_cast<uint64_t>(elements)) {
    return DataLoss("its storage has {} bytes, but should hold {} of {}",
                    bytes.size(), elements, type->dtype);
  }
  return Storage{type, bytes};
}

// Leaves the result's `file` unset.
absl::StatusOr<StoredTensor> ReadTensor(const PickleValue& value,
                                        const Records& records) {
  // A parameter is (tensor, requires_grad, hooks).
  const PickleValue* parameter = ArgumentsOf(value, kRebuildParameter);
  const bool wrapped =
      parameter != nullptr &&
      IsTupleOf(*parameter, {Kind::kCall, Kind::kInteger, Kind::kDict});
  const PickleValue* call =
      ArgumentsOf(wrapped ? *parameter->items[0] : value, kRebuildTensor);
  if (call == nullptr) {
    return InvalidArgument("it is not a tensor; only a flat dict is read");
  }
  // (storage, offset, shape, strides, requires_grad, hooks). A seventh argument
  // would say that the values are to be negated or conjugated.
  if (!IsTupleOf(*call, {Kind::kPersistentId, Kind::kInteger, Kind::kTuple,
                         Kind::kTuple, Kind::kInteger, Kind::kDict})) {
    return DataLoss("its arguments are not those of a plain tensor");
  }
  BATON_ASSIGN_OR_RETURN(const Storage storage,
                         ReadStorage(*call->items[0]->items[0], records));
  const auto shape = ReadSizes(*call->items[2]);
  const auto strides = ReadSizes(*call->items[3]);
  if (!shape || !strides || shape->size() != strides->size()) {
    return DataLoss("its shape or strides are malformed");
  }
  BATON_ASSIGN_OR_RETURN(const uint64_t count, CountElements(*shape, *strides));
  const uint64_t element = storage.type->bytes;
  const uint64_t capacity = storage.bytes.size() / element;
  const auto offset = static_cast<uint64_t>(call->items[1]->integer);
  if (offset > capacity || count > capacity - offset) {
    return DataLoss("its {} elements from {} on lie outside a storage of {}",
                    count, call->items[1]->integer, capacity);
  }
  return StoredTensor{.dtype = storage.type->dtype,
                      .shape = *shape,
                      .bytes = std::as_bytes(std::span(storage.bytes))
                                   .subspan(offset * element, count * element)};
}

absl::StatusOr<TensorMap> ReadStateDict(const std::string& path) {
  BATON_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  BATON_ASSIGN_OR_RETURN(const Records records, ReadRecords(file->text()));
  BATON_ASSIGN_OR_RETURN(const std::string_view bytes, records.Get("data.pkl"));
  const absl::StatusOr<Pickle> pickle = ReadPickle(bytes, IsKnownGlobal);
  BATON_RETURN_IF_ERROR(Annotate(pickle.status(), "data.pkl"));
  const PickleValue& dict = *pickle->root;
  if (dict.kind != Kind::kDict) {
    return InvalidArgument("it holds something other than a dict of tensors");
  }
  TensorMap tensors;
  for (size_t i = 0; i < dict.items.size(); i += 2) {
    const PickleValue& name = *dict.items[i];
    if (name.kind != Kind::kString) {
      return InvalidArgument("a key of its dict is not a string");
    }
    absl::StatusOr<StoredTensor> tensor =
        ReadTensor(*dict.items[i + 1], records);
    BATON_RETURN_IF_ERROR(Annotate(tensor.status(), name.text));
    tensor->file = file;
    if (!tensors.emplace(name.text, *std::move(tensor)).second) {
      return DataLoss("it holds tensor {} twice", name.text);
    }
  }
  return tensors;
}

}  // namespace

absl::StatusOr<TensorMap> MapPytorch(const std::string& path) {
  absl::StatusOr<TensorMap> tensors = ReadStateDict(path);
  if (!tensors.ok()) return Annotate(tensors.status(), path);
  return tensors;
}

}  // namespace baton
