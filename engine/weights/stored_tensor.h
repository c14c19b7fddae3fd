// Tensors as they lie in memory-mapped files, whatever the files' format.
#ifndef BATON_ENGINE_WEIGHTS_STORED_TENSOR_H_
#define BATON_ENGINE_WEIGHTS_STORED_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

// A read-only mapping of a weights file, of at least eight bytes. Immutable, so
// any thread may use it.
class MappedFile {
 public:
  static absl::StatusOr<std::shared_ptr<const MappedFile>> Open(
      const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }
  // Whether it has been written to, which the mapping shows. Replacing or
  // removing its name is no change.
  bool Changed() const;

 private:
  MappedFile(std::string path, int fd) : path_(std::move(path)), fd_(fd) {}

  const std::string path_;
  const int fd_;
  std::timespec modified_{};
  std::span<const std::byte> bytes_;
};

struct StoredTensor {
  std::shared_ptr<const MappedFile> file;
  std::string dtype;  // As safetensors spells it: "BF16".
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;  // Inside the file; not aligned.
};

using TensorMap = std::map<std::string, StoredTensor, std::less<>>;

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_STORED_TENSOR_H_
