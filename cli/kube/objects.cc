#include "cli/kube/objects.h"

#include <initializer_list>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "common/json.h"
#include "common/status.h"

namespace baton::cli::kube {
namespace {

using Path = std::initializer_list<const char*>;

// Kubernetes leaves out whatever is empty or zero, so these never fail.
const Json& At(const Json& root, Path path) {
  static const Json kNull;
  const Json* value = &root;
  for (const char* key : path) {
    const auto inner = value->find(key);
    if (inner == value->end()) return kNull;
    value = &*inner;
  }
  return *value;
}

std::string TextAt(const Json& root, Path path) {
  const Json& value = At(root, path);
  return value.is_string() ? value.get<std::string>() : "";
}

int CountAt(const Json& root, Path path) {
  const Json& value = At(root, path);
  return value.is_number_integer() ? value.get<int>() : 0;
}

Labels LabelsOf(const Json& object) {
  Labels labels;
  for (const auto& label : At(object, {"metadata", "labels"}).items()) {
    labels[label.key()] = TextAt(label.value(), {});
  }
  return labels;
}

const Json& ConditionOf(const Json& object, std::string_view type) {
  static const Json kNone;
  for (const Json& condition : At(object, {"status", "conditions"})) {
    if (TextAt(condition, {"type"}) == type) return condition;
  }
  return kNone;
}

std::string ProblemOf(const Json& pod) {
  const Json& scheduled = ConditionOf(pod, "PodScheduled");
  if (TextAt(scheduled, {"status"}) == "False") {
    return TextAt(scheduled, {"message"});
  }
  for (const char* list : {"initContainerStatuses", "containerStatuses"}) {
    for (const Json& container : At(pod, {"status", list})) {
      std::string reason = TextAt(container, {"state", "waiting", "reason"});
      if (!reason.empty()) return reason;
    }
  }
  return "";
}

std::string Dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<Json> ParseKind(std::string_view text, std::string_view kind) {
  absl::StatusOr<Json> json = ParseJson(text);
  // The parser's own message could quote a credential.
  if (!json.ok() || TextAt(*json, {"kind"}) != kind) {
    return Unavailable("its answer is not JSON of kind {}", kind);
  }
  return json;
}

}  // namespace

absl::StatusOr<std::vector<Workload>> ParseDeployments(std::string_view json) {
  BATON_ASSIGN_OR_RETURN(const Json list, ParseKind(json, "DeploymentList"));
  std::vector<Workload> deployments;
  for (const Json& item : At(list, {"items"})) {
    deployments.push_back(
        {.name = TextAt(item, {"metadata", "name"}),
         .labels = LabelsOf(item),
         .replicas = CountAt(item, {"spec", "replicas"}),
         .available = CountAt(item, {"status", "availableReplicas"}),
         .problem = TextAt(ConditionOf(item, "ReplicaFailure"), {"message"})});
  }
  return deployments;
}

absl::StatusOr<std::vector<Workload>> ParseLeaderWorkerSets(
    std::string_view json) {
  BATON_ASSIGN_OR_RETURN(const Json list,
                         ParseKind(json, "LeaderWorkerSetList"));
  std::vector<Workload> sets;
  for (const Json& item : At(list, {"items"})) {
    sets.push_back({.kind = Workload::Kind::kLeaderWorkerSet,
                    .name = TextAt(item, {"metadata", "name"}),
                    .labels = LabelsOf(item),
                    .replicas = CountAt(item, {"spec", "replicas"}),
                    .available = CountAt(item, {"status", "readyReplicas"})});
  }
  return sets;
}

absl::StatusOr<Scale> ParseScale(std::string_view json) {
  BATON_ASSIGN_OR_RETURN(const Json scale, ParseKind(json, "Scale"));
  return Scale{
      .replicas = CountAt(scale, {"spec", "replicas"}),
      .resource_version = TextAt(scale, {"metadata", "resourceVersion"}),
      .selector = TextAt(scale, {"status", "selector"})};
}

absl::StatusOr<std::vector<Pod>> ParsePods(std::string_view json) {
  BATON_ASSIGN_OR_RETURN(const Json list, ParseKind(json, "PodList"));
  std::vector<Pod> pods;
  for (const Json& item : At(list, {"items"})) {
    const Json& metadata = At(item, {"metadata"});
    pods.push_back(
        {.name = TextAt(metadata, {"name"}),
         .created = TextAt(metadata, {"creationTimestamp"}),
         .labels = LabelsOf(item),
         .deletion_cost = TextAt(metadata, {"annotations", kDeletionCost}),
         .phase = TextAt(item, {"status", "phase"}),
         .scheduled = !TextAt(item, {"spec", "nodeName"}).empty(),
         .ready = TextAt(ConditionOf(item, "Ready"), {"status"}) == "True",
         .terminating = !TextAt(metadata, {"deletionTimestamp"}).empty(),
         .problem = ProblemOf(item)});
  }
  return pods;
}

std::string ParseRefusal(std::string_view json) {
  const absl::StatusOr<Json> status = ParseKind(json, "Status");
  return status.ok() ? TextAt(*status, {"message"}) : "";
}

std::string PluginRequest(const Plugin& plugin, const Cluster& cluster,
                          const std::string& authority_pem, bool interactive) {
  Json request;
  request["apiVersion"] = plugin.api_version;
  request["kind"] = "ExecCredential";
  request["spec"]["interactive"] = interactive;
  if (plugin.wants_cluster) {
    Json& told = request["spec"]["cluster"];
    const auto tell = [&told](const char* name, const std::string& value) {
      if (!value.empty()) told[name] = value;
    };
    tell("server", cluster.server);
    tell("tls-server-name", cluster.tls_server_name);
    tell("certificate-authority-data", absl::Base64Escape(authority_pem));
    tell("proxy-url", cluster.proxy_url);
    if (cluster.insecure) told["insecure-skip-tls-verify"] = true;
    told["config"] = ParseJson(cluster.plugin_config).value_or(nullptr);
  }
  return Dump(request);
}

absl::StatusOr<Credential> ParsePluginReply(const Plugin& plugin,
                                            std::string_view json) {
  BATON_ASSIGN_OR_RETURN(const Json reply, ParseKind(json, "ExecCredential"));
  if (const std::string version = TextAt(reply, {"apiVersion"});
      version != plugin.api_version) {
    return Unauthenticated("it speaks \"{}\", but the kubeconfig says {}",
                           version, plugin.api_version);
  }
  const Json& status = At(reply, {"status"});
  Credential credential{
      .token = TextAt(status, {"token"}),
      .certificate = TextAt(status, {"clientCertificateData"}),
      .key = TextAt(status, {"clientKeyData"})};
  if (credential.certificate.empty() != credential.key.empty() ||
      (credential.token.empty() && credential.key.empty())) {
    return Unauthenticated("it gave no token, nor a certificate with its key");
  }
  const std::string expiry = TextAt(status, {"expirationTimestamp"});
  if (!expiry.empty() && !absl::ParseTime(absl::RFC3339_full, expiry,
                                          &credential.expiry, nullptr)) {
    return Unauthenticated("its expirationTimestamp is not an RFC 3339 time");
  }
  return credential;
}

std::string JsonString(std::string_view text) { return Dump(Json(text)); }

bool IsJsonLiteral(std::string_view text) {
  const absl::StatusOr<Json> value = ParseJson(text);
  return value.ok() && (value->is_number() || value->is_boolean());
}

}  // namespace baton::cli::kube
