// Whatever a header says, a tensor that can be read lies inside the file, has
// the bytes that its shape needs, and shares none of them.
#include <algorithm>
#include <cstring>

#include "common/status.h"
#include "engine/weights/checkpoint.h"
#include "tests/fuzz/fuzz.h"

namespace baton::fuzz {
namespace {

constexpr char kHeader[] = R"({"__metadata__": {"format": "pt"},
  "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
  "b": {"dtype": "BF16", "shape": [2, 2, 2], "data_offsets": [24, 40]},
  "c": {"dtype": "I64", "shape": [3], "data_offsets": [40, 64]},
  "d": {"dtype": "F16", "shape": [0, 4], "data_offsets": [64, 64]}})";
constexpr size_t kDataBytes = 64;

void CheckTensor(const Checkpoint& checkpoint, const std::string& name,
                 const StoredTensor& tensor) {
  // A config may agree with any shape, but never asks for a scalar.
  if (tensor.shape.empty()) return;
  const auto matrix = checkpoint.Get(name, tensor.shape);
  if (Succeeded(matrix.status())) {
    double elements = 1;
    for (const int64_t size : tensor.shape)
      elements *= static_cast<double>(size);
    BATON_CHECK(matrix->rows >= 0 && matrix->cols == tensor.shape.back());
    BATON_CHECK(elements * SizeOf(matrix->dtype) == tensor.bytes.size());
  }
  const auto integers = checkpoint.GetIntegers(name, tensor.shape[0]);
  if (Succeeded(integers.status())) {
    BATON_CHECK(std::ssize(*integers) == tensor.shape[0]);
  }
}

}  // namespace

Fuzzer SafetensorsFuzzer() {
  return [](Round& round) {
    const std::string donors[] = {kHeader};
    const std::string header = round.OneIn(4)
                                   ? round.Mutate(kHeader, donors)
                                   : round.MutateJson(kHeader, donors);
    const uint64_t size = header.size();
    std::string file(sizeof(size), '\0');
    std::memcpy(file.data(), &size, sizeof(size));
    if (round.OneIn(8))
      file[round.Below(8)] = static_cast<char>(round.Below(256));
    file += header + std::string(kDataBytes, '\1');
    if (round.OneIn(8)) file.resize(round.Below(file.size()));
    round.Write("model.safetensors", file);

    const auto checkpoint = Checkpoint::Open(round.folder());
    if (!Succeeded(checkpoint.status())) return false;
    std::vector<bool> used(file.size());
    for (const auto& [name, tensor] : checkpoint->tensors()) {
      for (const std::byte& byte : tensor.bytes) {
        const size_t offset = &byte - tensor.file->bytes().data();
        BATON_CHECK(offset < used.size() && !used[offset]);
        used[offset] = true;
      }
      CheckTensor(*checkpoint, name, tensor);
    }
    return true;
  };
}

}  // namespace baton::fuzz
