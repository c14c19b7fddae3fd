// `baton init-secret`: gives a new deployment keys that nobody else has.
#include "common/secret.h"

#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "cli/install/commands.h"
#include "cli/kube/config.h"
#include "cli/kube/http.h"
#include "cli/terminal.h"
#include "common/json.h"
#include "common/status.h"

namespace baton::cli {
namespace {

constexpr const char* kKeys[] = {"api-key", "admin-key", "worker-secret"};
constexpr int kMaxAttempts = 5;

struct SecretOptions {
  std::string name = "baton";
  std::string account = "/var/run/secrets/kubernetes.io/serviceaccount";
};

class RemoteSecret {
 public:
  RemoteSecret(const kube::Config& config, const std::string& name)
      : config_(config), name_(name), http_(config.cluster) {}

  absl::StatusOr<Json> Read() { return Call("get", {.path = Path()}); }

  // These two are Aborted if another router was quicker.
  absl::Status Add(const Json& data, const Json& version) {
    const Json patch = {{"metadata", {{"resourceVersion", version}}},
                        {"data", data}};
    return Call("patch", {.path = Path(), .patch = patch.dump()}).status();
  }

  // By an apply, because RBAC cannot hold a POST to one name. Under a manager
  // of its own, it conflicts with whoever has set the keys meanwhile.
  absl::Status Create(const Json& data) {
    const Json secret = {{"apiVersion", "v1"},
                         {"kind", "Secret"},
                         {"metadata", {{"name", name_}}},
                         {"data", data}};
    const std::string manager = "baton-" + RandomSecret().substr(0, 16);
    return Call("create", {.path = Path() + "?fieldManager=" + manager,
                           .patch = secret.dump(),
                           .apply = true})
        .status();
  }

 private:
  std::string Path() const {
    return fmt::format("/api/v1/namespaces/{}/secrets/{}", config_.name_space,
                       kube::PercentEncode(name_));
  }

  absl::StatusOr<Json> Call(const char* verb, kube::HttpRequest request) {
    std::string& token = request.credential.token;
    BATON_ASSIGN_OR_RETURN(token, config_.user.token.Read());
    absl::StripAsciiWhitespace(&token);
    BATON_RETURN_IF_ERROR(CheckSecret(token, config_.user.token.path));
    BATON_ASSIGN_OR_RETURN(const kube::HttpResponse response,
                           http_.Send(request));
    if (response.code != 200 && response.code != 201) {
      return Refusal(verb, response);
    }
    // The parser's own message would quote the keys.
    absl::StatusOr<Json> secret = ParseJson(response.body);
    if (secret.ok() && secret->contains("metadata")) return secret;
    return Unavailable("{} did not answer with a Secret",
                       config_.cluster.server);
  }

  absl::Status Refusal(const char* verb,
                       const kube::HttpResponse& response) const {
    const std::string cause = fmt::format(
        "cannot {} the Secret {} in namespace {} (HTTP {}: {})", verb, name_,
        config_.name_space, response.code, kube::ParseRefusal(response.body));
    switch (response.code) {
      case 401:
      case 403:
        return {absl::StatusCode::kPermissionDenied,
                cause + "; bind this pod's account to the Role baton-router"};
      case 404:
        return NotFound("{}; check that the namespace exists", cause);
      case 409:
        return {absl::StatusCode::kAborted, cause};
      case 422:
        return FailedPrecondition("{}; add the missing keys yourself", cause);
      default:
        return Unavailable("{}; try again", cause);
    }
  }

  const kube::Config config_;
  const std::string name_;
  kube::HttpClient http_;
};

absl::Status FillIn(RemoteSecret& remote) {
  const absl::StatusOr<Json> found = remote.Read();
  if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
  Json secret = found.value_or(Json::object());
  Json data;
  std::string added;
  for (const char* key : kKeys) {
    const Json& value = secret[Json::json_pointer("/data") / key];
    if (value.is_string() && !value.get<std::string>().empty()) continue;
    data[key] = absl::Base64Escape(RandomSecret());
    added += fmt::format(" {}", key);
  }
  if (added.empty()) return Print("The Secret has all its keys\n");
  const Json::json_pointer version("/metadata/resourceVersion");
  BATON_RETURN_IF_ERROR(found.ok() ? remote.Add(data, secret[version])
                                   : remote.Create(data));
  return Print(fmt::format("Made{}\n", added));
}

absl::Status RunInitSecret(const SecretOptions& options) {
  if (options.name.empty() || options.account.empty()) {
    return InvalidArgument("--secret and --service-account-dir need values");
  }
  BATON_ASSIGN_OR_RETURN(
      const kube::Config config,
      kube::LoadConfig({.service_account_dir = options.account}));
  BATON_RETURN_IF_ERROR(kube::CheckUrls(config.cluster));
  RemoteSecret remote(config, options.name);
  for (int attempt = 1;; ++attempt) {
    absl::Status status = FillIn(remote);
    if (!absl::IsAborted(status) || attempt == kMaxAttempts) return status;
  }
}

}  // namespace

void AddInitSecretCommand(Flags& flags, Commands& commands) {
  const auto options = std::make_shared<SecretOptions>();
  Flags command = flags.Subcommand(
      "init-secret", "In a pod: make a Secret's missing keys at random");
  command.Add("--secret", options->name, "Its name, in the pod's namespace");
  command.Add("--service-account-dir", options->account,
              "Where the pod's token is");
  commands.push_back({command, [options] { return RunInitSecret(*options); }});
}

}  // namespace baton::cli
