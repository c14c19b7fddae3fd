// The few calls that Baton makes to Kubernetes, all in one namespace.
#ifndef BATON_CLI_KUBE_CLIENT_H_
#define BATON_CLI_KUBE_CLIENT_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/kube/config.h"
#include "cli/kube/http.h"
#include "cli/kube/objects.h"

namespace baton::cli::kube {

// For one thread at a time. Errors say what to do. A dry run goes through the
// server's authorisation and admission, and changes nothing.
class Client {
 public:
  // Does not connect.
  static absl::StatusOr<Client> Open(const ConfigOptions& options);

  // Such as "namespace baton of context prod".
  std::string Name() const;

  absl::StatusOr<std::vector<Workload>> ListDeployments(
      const std::string& selector);
  // None if the cluster lacks that type, or the account may not list it.
  absl::StatusOr<std::vector<Workload>> ListLeaderWorkerSets(
      const std::string& selector);
  absl::StatusOr<std::vector<Pod>> ListPods(const std::string& selector);

  absl::StatusOr<Scale> GetScale(const Workload& workload);
  // Aborted if the workload is no longer at the scale's resource version.
  absl::Status SetScale(const Workload& workload, const Scale& scale,
                        bool dry_run);

  // An empty cost removes the annotation.
  absl::Status SetDeletionCost(const std::string& pod, const std::string& cost,
                               bool dry_run);
  // It gets its grace period.
  absl::Status DeletePod(const std::string& pod, bool dry_run);

 private:
  explicit Client(Config config);

  absl::StatusOr<Credential> CurrentCredential();
  // Adds the user's credentials.
  absl::StatusOr<HttpResponse> Send(HttpRequest request);
  // Sends again when told to wait, or with a renewed credential.
  absl::StatusOr<HttpResponse> Exchange(const HttpRequest& request);
  // `action` is the RBAC verb and resource.
  absl::Status Call(std::string_view action, const HttpRequest& request);
  template <typename T>
  absl::StatusOr<T> Get(std::string_view action, const std::string& path,
                        absl::StatusOr<T> (*parse)(std::string_view));
  template <typename T>
  absl::StatusOr<T> Read(std::string_view action, const HttpResponse& response,
                         absl::StatusOr<T> (*parse)(std::string_view)) const;
  absl::Status Refusal(std::string_view action,
                       const HttpResponse& response) const;
  std::string PathOf(Workload::Kind kind) const;
  std::string PodsPath() const;

  Config config_;
  HttpClient http_;
  std::optional<Credential> from_plugin_;
};

}  // namespace baton::cli::kube

#endif  // BATON_CLI_KUBE_CLIENT_H_
