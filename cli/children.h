// The command lines of the processes that `baton up` runs.
#ifndef BATON_CLI_CHILDREN_H_
#define BATON_CLI_CHILDREN_H_

#include <string>
#include <vector>

#include "cli/devices.h"
#include "cli/server_options.h"
#include "cli/supervisor.h"

namespace baton::cli {

// Workers take no calls from other machines, whatever --host is.
inline constexpr const char* kWorkerHost = "127.0.0.1";

// What `up` has decided beyond its flags.
struct Deployment {
  std::string router_program;
  std::string prefill_program;
  std::string decode_program;
  std::string model_folder;
  std::string draft;  // As workers take it: never a model id.
  Machine machine;
  // The user's environment says how UCX is to cache registrations.
  bool ucx_cache_configured = false;
  Environment hidden;  // From HideFlagVariables.
  int http_port = 0;
  int grpc_port = 0;
  // Listening on those ports. Every router accepts from them.
  std::vector<int> http_sockets;
  std::vector<int> grpc_sockets;
  std::string supervisor_address;
  std::string worker_secret;
  // `up` itself needs Admin, so with API keys it is never empty.
  std::string admin_key;
  std::string tls_leaf_pem;  // Empty without TLS.
};

// What sets one child apart from the others.
struct Post {
  std::string name;
  Role role = Role::kRouter;
  int port = 0;  // For gRPC, on kWorkerHost.
  // Workers only.
  int metrics_port = 0;
  Seat seat;
  bool beside_peer = false;  // A worker of the other role is on its GPU.
};

std::string ServedName(const ServerOptions& options);

// Such as "decode-0". The first router is "router".
std::string ChildName(Role role, int number);

// Blanks the variables of `environment`, a list of NAME=VALUE that ends in
// null, from which a child would take a flag that `up` did not give it.
Environment HideFlagVariables(const char* const* environment);

// Pure.
ChildSpec DescribeChild(const ServerOptions& options,
                        const Deployment& deployment, const Post& post);

}  // namespace baton::cli

#endif  // BATON_CLI_CHILDREN_H_
