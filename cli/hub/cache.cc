#include "cli/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/files.h"
#include "common/log.h"
#include "common/status.h"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::hours kLockPatience{2};

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

bool IsName(std::string_view name) {
  return !name.empty() && name.size() <= 96 && IsWordCharacter(name.front()) &&
         IsWordCharacter(name.back()) &&
         name.find("--") == std::string_view::npos &&
         name.find("..") == std::string_view::npos &&
         std::ranges::all_of(name, [](char c) {
           return IsWordCharacter(c) || c == '-' || c == '.';
         });
}

absl::Status WriteError(const fs::path& path, const std::error_code& error) {
  return FailedPrecondition("cannot write {}: {}", path.string(),
                            error.message());
}

absl::Status MakeParent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  return error ? WriteError(path.parent_path(), error) : absl::OkStatus();
}

// Has `create` make a file under another name, then moves it to `path`.
template <typename Create>
absl::Status Replace(const fs::path& path, Create create) {
  BATON_RETURN_IF_ERROR(MakeParent(path));
  const fs::path temporary =
      fmt::format("{}.{:08x}.tmp", path.string(), std::random_device()());
  std::error_code error;
  create(temporary, error);
  if (!error) fs::rename(temporary, path, error);
  if (!error) return absl::OkStatus();
  unlink(temporary.c_str());
  return WriteError(path, error);
}

absl::Status WriteFile(const fs::path& path, const std::string& text) {
  return Replace(path, [&](const fs::path& temporary, std::error_code& error) {
    if (!(std::ofstream(temporary) << text << std::flush)) {
      error.assign(errno, std::generic_category());
    }
  });
}

}  // namespace

bool IsModelId(std::string_view text) {
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) return IsName(text);
  return IsName(text.substr(0, slash)) && IsName(text.substr(slash + 1));
}

bool IsCommit(std::string_view text) {
  return text.size() == 40 &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool IsSafeEtag(std::string_view text) { return IsName(text); }

bool IsSafePath(std::string_view text) {
  if (std::ranges::any_of(text, absl::ascii_iscntrl)) return false;
  const std::string framed = fmt::format("/{}/", text);
  return framed.find("//") == std::string::npos &&
         framed.find("/./") == std::string::npos &&
         framed.find("/../") == std::string::npos;
}

ModelCache::ModelCache(const std::string& root, const std::string& model) {
  const std::string name =
      "models--" + absl::StrReplaceAll(model, {{"/", "--"}});
  folder_ = root + "/" + name;
  locks_ = root + "/.locks/" + name;
}

std::string ModelCache::SnapshotPath(const std::string& commit) const {
  BATON_CHECK(IsCommit(commit));
  return folder_ + "/snapshots/" + commit;
}

std::string ModelCache::BlobPath(const std::string& etag) const {
  BATON_CHECK(IsSafeEtag(etag));
  return folder_ + "/blobs/" + etag;
}

std::string ModelCache::AbsencePath(const std::string& commit,
                                    const std::string& file) const {
  BATON_CHECK(IsCommit(commit) && IsSafePath(file));
  return folder_ + "/.no_exist/" + commit + "/" + file;
}

std::string ModelCache::CommitOf(const std::string& revision) const {
  if (IsCommit(revision)) return revision;
  std::string commit = ReadTextFile(folder_ + "/refs/" + revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommit(commit) ? commit : "";
}

absl::Status ModelCache::SetCommit(const std::string& revision,
                                   const std::string& commit) const {
  BATON_CHECK(IsSafePath(revision));
  if (IsCommit(revision) || CommitOf(revision) == commit) {
    return absl::OkStatus();
  }
  return WriteFile(folder_ + "/refs/" + revision, commit);
}

bool ModelCache::Has(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  return fs::is_regular_file(SnapshotPath(commit) + "/" + file, ignored);
}

absl::Status ModelCache::Link(const std::string& commit,
                              const std::string& file,
                              const std::string& etag) const {
  BATON_CHECK(IsSafePath(file));
  const fs::path link = SnapshotPath(commit) + "/" + file;
  // Relative, so that the cache can be moved or mounted elsewhere.
  const fs::path target =
      fs::path(BlobPath(etag)).lexically_relative(link.parent_path());
  return Replace(link, [&](const fs::path& temporary, std::error_code& error) {
    fs::create_symlink(target, temporary, error);
  });
}

bool ModelCache::KnownAbsent(const std::string& commit,
                             const std::string& file) const {
  return FileExists(AbsencePath(commit, file));
}

void ModelCache::MarkAbsent(const std::string& commit,
                            const std::string& file) const {
  WriteFile(AbsencePath(commit, file), "").IgnoreError();
}

absl::StatusOr<Descriptor> ModelCache::LockBlob(const std::string& etag) const {
  const std::string path = locks_ + "/" + etag + ".lock";
  BATON_RETURN_IF_ERROR(MakeParent(BlobPath(etag)));
  BATON_RETURN_IF_ERROR(MakeParent(path));
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
  const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
  for (bool first = true;; first = false) {
    if (lock.valid() && flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
    if (errno != EWOULDBLOCK) {
      return FailedPrecondition("cannot lock {}: {}", path,
                                std::strerror(errno));
    }
    if (std::chrono::steady_clock::now() > deadline) {
      return DeadlineExceeded("another process has held {} for {} hours", path,
                              kLockPatience.count());
    }
    if (first) LogInfo("waiting for another download that holds {}", path);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace baton::cli
