// Single requests to a Hugging Face hub, over libcurl.
#ifndef BATON_CLI_HUB_CLIENT_H_
#define BATON_CLI_HUB_CLIENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "cli/hub/settings.h"

namespace baton::cli {

struct RemoteFile {
  std::string model;
  std::string revision;
  std::string name;
};

// As the hub sent it: check `commit` and `etag` before using them in a path.
struct FileInfo {
  std::string commit;
  std::string etag;
  int64_t size = 0;
};

// For one thread. The token goes only to the endpoint's own scheme, host and
// port, wherever a redirect leads. Unavailable means that another try may
// succeed, and NotFound that the hub lacks the model, revision or file.
class HubClient {
 public:
  // Takes `bytes` at `offset` in the file. An error ends the download.
  using Sink =
      std::function<absl::Status(int64_t offset, std::string_view bytes)>;

  explicit HubClient(HubSettings settings);

  absl::StatusOr<FileInfo> Describe(const RemoteFile& file);

  // Asks for the file from `offset` on. A server may send it from the start.
  absl::Status Download(const RemoteFile& file, int64_t offset,
                        const Sink& sink);

 private:
  struct Exchange;

  std::string UrlOf(const RemoteFile& file) const;
  absl::Status Follow(std::string url, Exchange& exchange);
  absl::Status Perform(const std::string& url, Exchange& exchange);
  absl::Status Refusal(int64_t code) const;

  const HubSettings settings_;
  // One handle, so that requests share connections.
  const std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_HUB_CLIENT_H_
