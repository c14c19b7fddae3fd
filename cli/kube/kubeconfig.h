// The kubeconfig format.
#ifndef BATON_CLI_KUBE_KUBECONFIG_H_
#define BATON_CLI_KUBE_KUBECONFIG_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/kube/config.h"

namespace baton::cli::kube {

// The first file to define a name, or a current context, wins. A relative path
// starts at the folder of the file that it is in.
absl::StatusOr<Config> LoadKubeconfig(const std::vector<std::string>& files,
                                      const ConfigOptions& options);

}  // namespace baton::cli::kube

#endif  // BATON_CLI_KUBE_KUBECONFIG_H_
