// Who may use a router's two ports, and how: the flags that `baton up` and
// baton-router share.
#ifndef BATON_COMMON_FRONT_END_H_
#define BATON_COMMON_FRONT_END_H_

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/flags.h"
#include "common/tls.h"

namespace baton {

struct FrontEndOptions {
  std::string api_key;
  std::string api_keys_file;
  std::string admin_key;
  bool protect_metrics = false;
  bool allow_unauthenticated = false;
  std::string tls_cert;
  std::string tls_key;
  int max_connections = 8192;
  double idle_timeout = 75;
  double grpc_connection_age = 10;
};

void AddFrontEndFlags(Flags& flags, FrontEndOptions& options);

// A limit of 0 is none.
struct ApiKey {
  std::string name;
  std::string secret;
  int max_concurrent = 0;
  int requests_per_minute = 0;
};

struct FrontEndSettings {
  std::vector<ApiKey> api_keys;  // With none, anyone may generate.
  std::string admin_key;
  bool protect_metrics = false;
  std::optional<TlsIdentity> tls;
  size_t max_connections = 0;
  std::chrono::milliseconds idle_timeout{0};
  std::chrono::milliseconds grpc_connection_age{0};  // 0 is no limit.
};

// Reads the files and the environment, and checks that a router may listen on
// `host` so. An error names the flag, and quotes no secret.
absl::StatusOr<FrontEndSettings> LoadFrontEndSettings(
    const FrontEndOptions& options, const std::string& host);

}  // namespace baton

#endif  // BATON_COMMON_FRONT_END_H_
