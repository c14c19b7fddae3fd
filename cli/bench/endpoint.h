// An OpenAI-compatible server, as libcurl reaches it.
#ifndef BATON_CLI_BENCH_ENDPOINT_H_
#define BATON_CLI_BENCH_ENDPOINT_H_

#include <curl/curl.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace baton::bench {

// The type of libcurl's numeric options.
using CurlLong = long;
using CurlHandle = std::unique_ptr<CURL, void (*)(CURL*)>;

struct EndpointOptions {
  std::string url = "http://127.0.0.1:8000";
  std::string api_key;
  std::string ca_file;           // Empty: the system's authorities.
  double timeout_seconds = 600;  // For the whole of one exchange.
};

class Endpoint {
 public:
  struct Reply {
    int status = 0;
    std::string body;
  };

  // The URL is the API's base, with /v1 assumed if it has no path.
  static absl::StatusOr<Endpoint> Create(const EndpointOptions& options);

  // Without credentials or a query, so it may be shown.
  const std::string& url() const { return url_; }

  // A handle for `route` below the base. This object must outlive it.
  CurlHandle Open(const std::string& route) const;

  // Fails only if no whole reply comes.
  absl::StatusOr<Reply> Get(const std::string& route) const;

 private:
  Endpoint() = default;

  EndpointOptions options_;
  std::string url_;
  std::string base_;   // With the credentials.
  std::string query_;  // With its question mark.
  bool loopback_ = false;
  std::shared_ptr<curl_slist> headers_;
};

// 0 before the reply's head has come.
int StatusOf(CURL* handle);

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_ENDPOINT_H_
