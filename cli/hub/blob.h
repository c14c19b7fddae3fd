#ifndef BATON_CLI_HUB_BLOB_H_
#define BATON_CLI_HUB_BLOB_H_

#include <string>

#include "absl/status/status.h"
#include "cli/hub/client.h"

namespace baton::cli {

// Downloads `file` to `path`, unless it is there. The caller holds the blob's
// lock. `path` appears only once its size and digest are right; until then the
// bytes are in `path`.incomplete, from which a later call resumes.
absl::Status DownloadBlob(HubClient& client, const RemoteFile& file,
                          const FileInfo& info, const std::string& path);

}  // namespace baton::cli

#endif  // BATON_CLI_HUB_BLOB_H_
