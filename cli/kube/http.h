// HTTP to one API server.
#ifndef BATON_CLI_KUBE_HTTP_H_
#define BATON_CLI_KUBE_HTTP_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "cli/kube/config.h"
#include "cli/kube/objects.h"

namespace baton::cli::kube {

struct HttpRequest {
  std::string path;   // With its query.
  std::string patch;  // A JSON merge patch. Empty makes it a GET.
  Pairs headers;
  Credential credential;
  // The patch is a server-side apply instead, which can create its object.
  bool apply = false;
  bool remove = false;  // A DELETE instead.
};

struct HttpResponse {
  int code = 0;
  std::string body;
};

// Keeps its connection between calls, and follows no redirect.
class HttpClient {
 public:
  // `cluster` has passed CheckUrls.
  explicit HttpClient(Cluster cluster);

  // Fails only if there is no answer.
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request);

 private:
  Cluster cluster_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Fails if its server, TLS name or proxy is malformed.
absl::Status CheckUrls(const Cluster& cluster);

// Encodes all but unreserved characters.
std::string PercentEncode(std::string_view text);

}  // namespace baton::cli::kube

#endif  // BATON_CLI_KUBE_HTTP_H_
