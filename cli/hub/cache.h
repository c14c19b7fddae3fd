// One model's part of the Hugging Face cache, in huggingface_hub's layout:
//
//   models--ORG--NAME/blobs/ETAG              a file's contents
//   models--ORG--NAME/snapshots/COMMIT/FILE   a link to a blob
//   models--ORG--NAME/refs/REVISION           a commit
//   models--ORG--NAME/.no_exist/COMMIT/FILE   the commit has no such file
//   .locks/models--ORG--NAME/ETAG.lock        held while writing a blob
#ifndef BATON_CLI_HUB_CACHE_H_
#define BATON_CLI_HUB_CACHE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "cli/descriptor.h"

namespace baton::cli {

// "name" or "organisation/name", by the hub's rules.
bool IsModelId(std::string_view text);
bool IsCommit(std::string_view text);
// Whether these stay inside the folder that they are joined to.
bool IsSafeEtag(std::string_view text);
bool IsSafePath(std::string_view text);

// Every argument must have passed its check above. Each change is atomic, so
// that other processes may use the cache at the same time.
class ModelCache {
 public:
  ModelCache(const std::string& root, const std::string& model);

  std::string SnapshotPath(const std::string& commit) const;
  std::string BlobPath(const std::string& etag) const;

  // Empty if the revision has not been seen.
  std::string CommitOf(const std::string& revision) const;
  absl::Status SetCommit(const std::string& revision,
                         const std::string& commit) const;

  bool Has(const std::string& commit, const std::string& file) const;
  absl::Status Link(const std::string& commit, const std::string& file,
                    const std::string& etag) const;

  bool KnownAbsent(const std::string& commit, const std::string& file) const;
  // Only saves a request next time, so a failure is ignored.
  void MarkAbsent(const std::string& commit, const std::string& file) const;

  // Waits for any other writer of the blob. Closing the result unlocks it.
  absl::StatusOr<Descriptor> LockBlob(const std::string& etag) const;

 private:
  std::string AbsencePath(const std::string& commit,
                          const std::string& file) const;

  std::string folder_;
  std::string locks_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_HUB_CACHE_H_
