// Which cluster to call, and as whom: from kubeconfig files, by kubectl's
// rules, or from the service account of the pod that this process runs in.
#ifndef BATON_CLI_KUBE_CONFIG_H_
#define BATON_CLI_KUBE_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::cli::kube {

struct ConfigOptions {
  std::string kubeconfig;
  std::string context;
  std::string name_space;
  std::string service_account_dir;
};

// Given inline, or in a file that is read at each use, since it may rotate.
struct Source {
  std::string data;
  std::string path;

  bool empty() const { return data.empty() && path.empty(); }
  absl::StatusOr<std::string> Read() const;
};

using Pairs = std::vector<std::pair<std::string, std::string>>;

struct Cluster {
  std::string server;
  Source authority;  // Empty for the system's.
  bool insecure = false;
  std::string tls_server_name;
  std::string proxy_url;
  std::string plugin_config;  // JSON, for a credential plugin; may be empty.
};

// A program that prints credentials.
struct Plugin {
  enum class Input : uint8_t { kNever, kIfAvailable, kAlways };

  std::string api_version;
  std::vector<std::string> command;
  Pairs environment;
  std::string install_hint;
  Input input = Input::kIfAvailable;
  bool wants_cluster = false;
};

struct User {
  Source token;
  Source certificate;
  Source key;
  std::string username;
  std::string password;
  std::optional<Plugin> plugin;  // Only if it has none of the above.
  Pairs impersonation;           // As headers.
};

struct Config {
  std::string origin;  // Such as "context prod".
  std::string name_space;
  Cluster cluster;
  User user;
};

// A field of the chosen cluster, user or context that is not implemented is an
// error. No message quotes a credential.
absl::StatusOr<Config> LoadConfig(const ConfigOptions& options);

// The kubeconfig files that kubectl would read here, given no flag.
std::vector<std::string> DefaultKubeconfigs();

}  // namespace baton::cli::kube

#endif  // BATON_CLI_KUBE_CONFIG_H_
