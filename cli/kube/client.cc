#include "cli/kube/client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "cli/kube/plugin.h"
#include "common/status.h"

namespace baton::cli::kube {
namespace {

constexpr int kMaxAttempts = 4;

std::string PatchQuery(bool dry_run) {
  return dry_run ? "?fieldManager=baton&dryRun=All" : "?fieldManager=baton";
}

const char* ResourceOf(Workload::Kind kind) {
  return kind == Workload::Kind::kDeployment ? "deployments"
                                             : "leaderworkersets";
}

}  // namespace

absl::StatusOr<Client> Client::Open(const ConfigOptions& options) {
  BATON_ASSIGN_OR_RETURN(Config config, LoadConfig(options));
  BATON_RETURN_IF_ERROR(Annotate(CheckUrls(config.cluster), config.origin));
  return Client(std::move(config));
}

Client::Client(Config config)
    : config_(std::move(config)), http_(config_.cluster) {}

std::string Client::Name() const {
  return fmt::format("namespace {} of {}", config_.name_space, config_.origin);
}

absl::StatusOr<std::vector<Workload>> Client::ListDeployments(
    const std::string& selector) {
  return Get("list deployments",
             PathOf(Workload::Kind::kDeployment) +
                 "?labelSelector=" + PercentEncode(selector),
             ParseDeployments);
}

absl::StatusOr<std::vector<Workload>> Client::ListLeaderWorkerSets(
    const std::string& selector) {
  BATON_ASSIGN_OR_RETURN(
      const HttpResponse response,
      Exchange({.path = PathOf(Workload::Kind::kLeaderWorkerSet) +
                        "?labelSelector=" + PercentEncode(selector)}));
  if (response.code == 403 || response.code == 404)
    return std::vector<Workload>();
  return Read("list leaderworkersets", response, ParseLeaderWorkerSets);
}

absl::StatusOr<std::vector<Pod>> Client::ListPods(const std::string& selector) {
  return Get("list pods",
             PodsPath() + "?labelSelector=" + PercentEncode(selector),
             ParsePods);
}

absl::StatusOr<Scale> Client::GetScale(const Workload& workload) {
  return Get(fmt::format("get {}/scale", ResourceOf(workload.kind)),
             fmt::format("{}/{}/scale", PathOf(workload.kind),
                         PercentEncode(workload.name)),
             ParseScale);
}

absl::Status Client::SetScale(const Workload& workload, const Scale& scale,
                              bool dry_run) {
  return Call(
      fmt::format("patch {}/scale", ResourceOf(workload.kind)),
      {.path = fmt::format("{}/{}/scale{}", PathOf(workload.kind),
                           PercentEncode(workload.name), PatchQuery(dry_run)),
       .patch =
           fmt::format(R"({{"metadata":{{"resourceVersion":{}}},)"
                       R"("spec":{{"replicas":{}}}}})",
                       JsonString(scale.resource_version), scale.replicas)});
}

absl::Status Client::SetDeletionCost(const std::string& pod,
                                     const std::string& cost, bool dry_run) {
  return Call(
      "patch pods",
      {.path = PodsPath() + "/" + PercentEncode(pod) + PatchQuery(dry_run),
       .patch = fmt::format(R"({{"metadata":{{"annotations":{{"{}":{}}}}}}})",
                            kDeletionCost,
                            cost.empty() ? "null" : JsonString(cost))});
}

absl::Status Client::DeletePod(const std::string& pod, bool dry_run) {
  return Call("delete pods", {.path = PodsPath() + "/" + PercentEncode(pod) +
                                      (dry_run ? "?dryRun=All" : ""),
                              .remove = true});
}

absl::StatusOr<Credential> Client::CurrentCredential() {
  const User& user = config_.user;
  Credential credential;
  if (user.plugin) {
    if (!from_plugin_ || from_plugin_->expiry <= absl::Now()) {
      BATON_ASSIGN_OR_RETURN(from_plugin_,
                             RunPlugin(*user.plugin, config_.cluster));
    }
    credential = *from_plugin_;
  } else {
    BATON_ASSIGN_OR_RETURN(credential.token, user.token.Read());
    BATON_ASSIGN_OR_RETURN(credential.certificate, user.certificate.Read());
    BATON_ASSIGN_OR_RETURN(credential.key, user.key.Read());
  }
  absl::StripAsciiWhitespace(&credential.token);
  if (!std::ranges::all_of(credential.token, absl::ascii_isprint)) {
    return InvalidArgument(
        "the token for {} is not one line of ASCII; replace it",
        config_.origin);
  }
  return credential;
}

absl::StatusOr<HttpResponse> Client::Send(HttpRequest request) {
  const User& user = config_.user;
  request.headers = user.impersonation;
  BATON_ASSIGN_OR_RETURN(request.credential, CurrentCredential());
  if (!user.username.empty()) {
    request.headers.emplace_back(
        "Authorization",
        "Basic " + absl::Base64Escape(user.username + ":" + user.password));
  }
  return http_.Send(request);
}

absl::StatusOr<HttpResponse> Client::Exchange(const HttpRequest& request) {
  for (int attempt = 1;; ++attempt) {
    BATON_ASSIGN_OR_RETURN(HttpResponse response, Send(request));
    // A credential can be revoked, or rotated, before it expires.
    if (response.code == 401) from_plugin_.reset();
    if (response.code == 429 && attempt < kMaxAttempts) {
      absl::SleepFor(absl::Seconds(attempt));
    } else if (response.code != 401 || attempt > 1) {
      return response;
    }
  }
}

absl::Status Client::Call(std::string_view action, const HttpRequest& request) {
  BATON_ASSIGN_OR_RETURN(const HttpResponse response, Exchange(request));
  return response.code == 200 ? absl::OkStatus() : Refusal(action, response);
}

template <typename T>
absl::StatusOr<T> Client::Get(std::string_view action, const std::string& path,
                              absl::StatusOr<T> (*parse)(std::string_view)) {
  BATON_ASSIGN_OR_RETURN(const HttpResponse response, Exchange({.path = path}));
  return Read(action, response, parse);
}

template <typename T>
absl::StatusOr<T> Client::Read(
    std::string_view action, const HttpResponse& response,
    absl::StatusOr<T> (*parse)(std::string_view)) const {
  if (response.code != 200) return Refusal(action, response);
  absl::StatusOr<T> object = parse(response.body);
  if (object.ok()) return object;
  return Unavailable("the server of {} is not Kubernetes: {}; check its URL",
                     config_.origin, MessageOf(object.status()));
}

absl::Status Client::Refusal(std::string_view action,
                             const HttpResponse& response) const {
  const std::string message = ParseRefusal(response.body);
  const std::string cause = fmt::format(
      "cannot {} in {}: {}", action, Name(),
      message.empty() ? fmt::format("HTTP {}", response.code) : message);
  if (response.code == 401) {
    return Unauthenticated(
        "the cluster does not accept the credentials of {}; log in again, or "
        "renew them",
        config_.origin);
  }
  if (response.code == 403) {
    return {absl::StatusCode::kPermissionDenied,
            cause + "; ask for that verb, which the Role baton-operator has"};
  }
  if (response.code == 429 || response.code >= 500) {
    return Unavailable("{}; try again when the cluster is well", cause);
  }
  if (message.empty()) {
    return Unavailable("{}; check that its server's URL is Kubernetes'", cause);
  }
  if (response.code == 404) return NotFound("{}", cause);
  if (response.code == 409) return {absl::StatusCode::kAborted, cause};
  return FailedPrecondition("{}", cause);
}

std::string Client::PathOf(Workload::Kind kind) const {
  return fmt::format(
      "/apis/{}/v1/namespaces/{}/{}",
      kind == Workload::Kind::kDeployment ? "apps" : "leaderworkerset.x-k8s.io",
      config_.name_space, ResourceOf(kind));
}

std::string Client::PodsPath() const {
  return "/api/v1/namespaces/" + config_.name_space + "/pods";
}

}  // namespace baton::cli::kube
