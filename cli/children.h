// The command lines of the processes that `baton up` runs.
#ifndef BATON_CLI_CHILDREN_H_
#define BATON_CLI_CHILDREN_H_

#include <map>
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
  Seating seating;
  // The user's environment says how UCX is to cache registrations.
  bool ucx_cache_configured = false;
  int http_port = 0;
  int grpc_port = 0;
  std::vector<int> prefill_ports;  // One for each seat.
  std::vector<int> decode_ports;
  std::map<std::string, int> metrics_ports;  // By WorkerName.
  std::string worker_secret;
  // `up` itself needs Admin, so with API keys it is never empty.
  std::string admin_key;
  std::string tls_leaf_pem;  // Empty without TLS.
};

std::string ServedName(const ServerOptions& options);

// Such as "decode-0".
std::string WorkerName(Role role, size_t index);

// The prefill workers, the decode workers, then the router. Pure.
std::vector<ChildSpec> DescribeChildren(const ServerOptions& options,
                                        const Deployment& deployment);

}  // namespace baton::cli

#endif  // BATON_CLI_CHILDREN_H_
