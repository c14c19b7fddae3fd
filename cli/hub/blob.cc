#include "cli/hub/blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/strings/ascii.h"
#include "cli/descriptor.h"
#include "cli/hub/progress.h"
#include "cli/hub/retry.h"
#include "common/status.h"

namespace baton::cli {
namespace {

// The part of a blob that has arrived.
class PartialFile {
 public:
  static absl::StatusOr<PartialFile> Open(const std::string& path) {
    PartialFile file;
    file.path_ = path;
    file.fd_ =
        Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file.fd_.valid()) return file.Failure();
    file.size_ = lseek(file.fd_.get(), 0, SEEK_END);
    return file;
  }

  int64_t size() const { return size_; }

  absl::Status Truncate(int64_t size) {
    if (ftruncate(fd_.get(), size) != 0) return Failure();
    size_ = size;
    return absl::OkStatus();
  }

  absl::Status Append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count =
          pwrite(fd_.get(), bytes.data(), bytes.size(), size_);
      if (count < 0) return Failure();
      size_ += count;
      bytes.remove_prefix(count);
    }
    return absl::OkStatus();
  }

  // In hexadecimal, of `prefix` followed by the contents.
  absl::StatusOr<std::string> Digest(const EVP_MD* kind,
                                     std::string_view prefix) const {
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(
        EVP_MD_CTX_new(), EVP_MD_CTX_free);
    if (EVP_DigestInit_ex(context.get(), kind, nullptr) != 1) {
      return Unimplemented("OpenSSL lacks {}", EVP_MD_get0_name(kind));
    }
    EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
    std::vector<char> block(1 << 20);
    for (int64_t offset = 0; offset < size_;) {
      const ssize_t count =
          pread(fd_.get(), block.data(), block.size(), offset);
      if (count <= 0) return Failure();
      EVP_DigestUpdate(context.get(), block.data(), count);
      offset += count;
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal_ex(context.get(), digest, &size);
    std::string hex;
    for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", digest[i]);
    return hex;
  }

  absl::Status MoveTo(const std::string& path) const {
    if (fsync(fd_.get()) != 0 || rename(path_.c_str(), path.c_str()) != 0) {
      return Failure();
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Failure() const {
    return FailedPrecondition("{}: {}", path_, std::strerror(errno));
  }

  std::string path_;
  Descriptor fd_;
  int64_t size_ = 0;
};

// The hub's ETag is the SHA-256 of a large file and the Git object id of a
// small one. Mirrors may send a plain SHA-1, or a tag that is no digest.
absl::StatusOr<bool> MatchesEtag(const PartialFile& file,
                                 const std::string& etag) {
  if (!std::ranges::all_of(etag, absl::ascii_isxdigit)) return true;
  const std::string wanted = absl::AsciiStrToLower(etag);
  std::string digest;
  if (wanted.size() == 64) {
    BATON_ASSIGN_OR_RETURN(digest, file.Digest(EVP_sha256(), ""));
    return digest == wanted;
  }
  if (wanted.size() != 40) return true;
  const std::string git_header = fmt::format("blob {}", file.size()) + '\0';
  BATON_ASSIGN_OR_RETURN(digest, file.Digest(EVP_sha1(), git_header));
  if (digest == wanted) return true;
  BATON_ASSIGN_OR_RETURN(digest, file.Digest(EVP_sha1(), ""));
  return digest == wanted;
}

absl::Status DownloadOnce(HubClient& client, const RemoteFile& file,
                          int64_t size, PartialFile& partial) {
  Progress progress(file.name, partial.size(), size);
  const auto take = [&](int64_t offset, std::string_view bytes) {
    if (offset + std::ssize(bytes) > size) {
      return DataLoss("the server sent more than the {} bytes it announced",
                      size);
    }
    if (offset != partial.size()) {
      BATON_RETURN_IF_ERROR(partial.Truncate(offset));
    }
    BATON_RETURN_IF_ERROR(partial.Append(bytes));
    progress.Update(partial.size());
    return absl::OkStatus();
  };
  BATON_RETURN_IF_ERROR(client.Download(file, partial.size(), take));
  if (partial.size() < size) {
    return Unavailable("received {} of {} bytes", partial.size(), size);
  }
  return absl::OkStatus();
}

absl::Status DownloadRest(HubClient& client, const RemoteFile& file,
                          int64_t size, PartialFile& partial) {
  Retry retry;
  int64_t furthest = partial.size();
  while (partial.size() < size) {
    const absl::Status status = DownloadOnce(client, file, size, partial);
    if (partial.size() > furthest) retry.Reset();
    furthest = std::max(furthest, partial.size());
    if (!retry.After(status, file.name)) return status;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status DownloadBlob(HubClient& client, const RemoteFile& file,
                          const FileInfo& info, const std::string& path) {
  struct stat existing;
  if (stat(path.c_str(), &existing) == 0 && existing.st_size == info.size) {
    return absl::OkStatus();
  }
  BATON_ASSIGN_OR_RETURN(PartialFile partial,
                         PartialFile::Open(path + ".incomplete"));
  if (partial.size() > info.size) BATON_RETURN_IF_ERROR(partial.Truncate(0));
  while (true) {
    const bool resumed = partial.size() > 0;
    BATON_RETURN_IF_ERROR(DownloadRest(client, file, info.size, partial));
    BATON_ASSIGN_OR_RETURN(const bool intact, MatchesEtag(partial, info.etag));
    if (intact) return partial.MoveTo(path);
    BATON_RETURN_IF_ERROR(partial.Truncate(0));
    if (!resumed) {
      return DataLoss("the download does not match its checksum {}", info.etag);
    }
    LogWarning("{}: the part downloaded earlier was damaged; starting again",
               file.name);
  }
}

}  // namespace baton::cli
