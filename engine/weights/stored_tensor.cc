#include "engine/weights/stored_tensor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "common/status.h"

namespace baton {

absl::StatusOr<std::shared_ptr<const MappedFile>> MappedFile::Open(
    const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return NotFound("cannot open it: {}", std::strerror(errno));
  std::shared_ptr<MappedFile> file(new MappedFile(path, fd));
  struct stat info;
  if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode))
    return InvalidArgument("not a regular file");
  const auto size = static_cast<size_t>(info.st_size);
  if (size < sizeof(uint64_t))
    return DataLoss("truncated: it has only {} bytes", size);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (data == MAP_FAILED)
    return ResourceExhausted("cannot map it: {}", std::strerror(errno));
  file->bytes_ = {static_cast<const std::byte*>(data), size};
  file->modified_ = info.st_mtim;
  if (file->text().starts_with("version https://git-lfs")) {
    return DataLoss("it is a Git LFS pointer; run `git lfs pull`");
  }
  return file;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty())
    munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
  close(fd_);
}

bool MappedFile::Changed() const {
  struct stat info;
  return fstat(fd_, &info) != 0 || info.st_size != std::ssize(bytes_) ||
         info.st_mtim.tv_sec != modified_.tv_sec ||
         info.st_mtim.tv_nsec != modified_.tv_nsec;
}

}  // namespace baton
