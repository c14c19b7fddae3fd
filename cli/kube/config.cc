#include "cli/kube/config.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/kube/kubeconfig.h"
#include "common/files.h"
#include "common/status.h"

namespace baton::cli::kube {
namespace {

constexpr char kServiceAccountDir[] =
    "/var/run/secrets/kubernetes.io/serviceaccount";

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool IsDnsLabel(const std::string& name) {
  return !name.empty() && name.size() <= 63 && name.front() != '-' &&
         name.back() != '-' && std::ranges::all_of(name, [](char c) {
           return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-';
         });
}

absl::StatusOr<Config> LoadServiceAccount(const ConfigOptions& options) {
  std::string host = Variable("KUBERNETES_SERVICE_HOST");
  const std::string port = Variable("KUBERNETES_SERVICE_PORT");
  if (host.empty() || port.empty()) {
    return InvalidArgument(
        "no cluster is known: {}KUBERNETES_SERVICE_HOST and _PORT are not set "
        "as in a pod; name a kubeconfig with --kubeconfig or KUBECONFIG",
        options.service_account_dir.empty() ? "there is no ~/.kube/config, and "
                                            : "");
  }
  if (host.find(':') != std::string::npos) host = fmt::format("[{}]", host);
  const std::string folder = options.service_account_dir.empty()
                                 ? kServiceAccountDir
                                 : options.service_account_dir;
  Config config{.origin = "this pod's cluster",
                .name_space = options.name_space,
                .cluster = {.server = fmt::format("https://{}:{}", host, port),
                            .authority = {.path = folder + "/ca.crt"}},
                .user = {.token = {.path = folder + "/token"}}};
  if (!FileExists(config.user.token.path)) {
    return InvalidArgument(
        "this pod has no service account token in {}; set "
        "automountServiceAccountToken, or give --kubeconfig",
        folder);
  }
  if (config.name_space.empty()) {
    BATON_ASSIGN_OR_RETURN(config.name_space,
                           Source{.path = folder + "/namespace"}.Read());
    absl::StripAsciiWhitespace(&config.name_space);
  }
  return config;
}

absl::StatusOr<Config> LoadEither(const ConfigOptions& options) {
  if (!options.service_account_dir.empty()) {
    if (!options.kubeconfig.empty() || !options.context.empty()) {
      return InvalidArgument(
          "--service-account-dir cannot go with --kubeconfig or --context; "
          "give one or the other");
    }
    return LoadServiceAccount(options);
  }
  const std::vector<std::string> files = options.kubeconfig.empty()
                                             ? DefaultKubeconfigs()
                                             : std::vector{options.kubeconfig};
  if (!files.empty()) return LoadKubeconfig(files, options);
  // Whoever named another cluster did not mean the one that this pod is in.
  if (const std::string list = Variable("KUBECONFIG"); !list.empty()) {
    return InvalidArgument(
        "KUBECONFIG ({}) names no file that exists; correct or unset it", list);
  }
  if (!options.context.empty()) {
    return InvalidArgument(
        "there is no ~/.kube/config in which to find context {}; name a "
        "kubeconfig with --kubeconfig or KUBECONFIG",
        options.context);
  }
  return LoadServiceAccount(options);
}

}  // namespace

absl::StatusOr<std::string> Source::Read() const {
  if (path.empty()) return data;
  absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) return InvalidArgument("{}", MessageOf(text.status()));
  if (text->empty()) return InvalidArgument("{} is empty", path);
  return text;
}

absl::StatusOr<Config> LoadConfig(const ConfigOptions& options) {
  BATON_ASSIGN_OR_RETURN(Config config, LoadEither(options));
  if (!IsDnsLabel(config.name_space)) {
    return InvalidArgument(
        "\"{}\" cannot be a namespace; use up to 63 lower-case letters, digits "
        "and dashes",
        config.name_space);
  }
  return config;
}

std::vector<std::string> DefaultKubeconfigs() {
  std::vector<std::string> files;
  if (const std::string list = Variable("KUBECONFIG"); !list.empty()) {
    files = absl::StrSplit(list, ':', absl::SkipEmpty());
  } else if (const std::string home = Variable("HOME"); !home.empty()) {
    files = {home + "/.kube/config"};
  }
  std::erase_if(files,
                [](const std::string& file) { return !FileExists(file); });
  return files;
}

}  // namespace baton::cli::kube
