// Runs a kubeconfig's credential plugin.
#ifndef BATON_CLI_KUBE_PLUGIN_H_
#define BATON_CLI_KUBE_PLUGIN_H_

#include "absl/status/statusor.h"
#include "cli/kube/config.h"
#include "cli/kube/objects.h"

namespace baton::cli::kube {

// It shares standard error, and a terminal's input if it asks to, so that a
// person can log in. They have five minutes.
absl::StatusOr<Credential> RunPlugin(const Plugin& plugin,
                                     const Cluster& cluster);

}  // namespace baton::cli::kube

#endif  // BATON_CLI_KUBE_PLUGIN_H_
