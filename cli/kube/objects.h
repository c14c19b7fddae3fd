// What Baton reads of Kubernetes' objects, and their JSON.
#ifndef BATON_CLI_KUBE_OBJECTS_H_
#define BATON_CLI_KUBE_OBJECTS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cli/kube/config.h"

namespace baton::cli::kube {

inline constexpr char kDeletionCost[] =
    "controller.kubernetes.io/pod-deletion-cost";

using Labels = std::map<std::string, std::string>;

// What runs a role's pods.
struct Workload {
  enum class Kind : uint8_t { kDeployment, kLeaderWorkerSet };

  Kind kind = Kind::kDeployment;
  std::string name;
  Labels labels;
  int replicas = 0;
  int available = 0;    // Replicas that have been ready for minReadySeconds.
  std::string problem;  // Why it cannot make pods: a quota, say.
};

// A workload's scale subresource.
struct Scale {
  int replicas = 0;
  std::string resource_version;
  std::string selector;  // Of its pods, or of its groups' leaders.
};

struct Pod {
  std::string name;
  std::string created;  // Sorts by time.
  Labels labels;
  std::string deletion_cost;  // Empty if it has none.
  std::string phase;
  bool scheduled = false;
  bool ready = false;
  bool terminating = false;
  std::string problem;  // Such as "ImagePullBackOff".
};

struct Credential {
  std::string token;
  std::string certificate;  // This and the key are PEM.
  std::string key;
  absl::Time expiry = absl::InfiniteFuture();
};

absl::StatusOr<std::vector<Workload>> ParseDeployments(std::string_view json);
absl::StatusOr<std::vector<Workload>> ParseLeaderWorkerSets(
    std::string_view json);
absl::StatusOr<Scale> ParseScale(std::string_view json);
absl::StatusOr<std::vector<Pod>> ParsePods(std::string_view json);
// The message of a Status object. Empty if it is something else.
std::string ParseRefusal(std::string_view json);

// The two ExecCredential objects: what a plugin is told, and what it prints.
std::string PluginRequest(const Plugin& plugin, const Cluster& cluster,
                          const std::string& authority_pem, bool interactive);
absl::StatusOr<Credential> ParsePluginReply(const Plugin& plugin,
                                            std::string_view json);

// With its quotes.
std::string JsonString(std::string_view text);
// Whether it is a number, true or false.
bool IsJsonLiteral(std::string_view text);

}  // namespace baton::cli::kube

#endif  // BATON_CLI_KUBE_OBJECTS_H_
