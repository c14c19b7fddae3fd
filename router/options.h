// The flags of baton-router.
#ifndef BATON_ROUTER_OPTIONS_H_
#define BATON_ROUTER_OPTIONS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/flags.h"
#include "common/front_end.h"
#include "common/image_limits.h"
#include "router/directory.h"

namespace baton::router {

struct Options {
  std::string id = "router";
  std::string model;
  std::string served_model_name;
  std::string chat_template;
  std::string host = "127.0.0.1";
  int http_port = 8000;
  int grpc_port = 50051;
  int probe_port = -1;  // None.
  std::vector<std::string> prefill;
  std::vector<std::string> decode;
  std::string prefill_dns;
  std::string decode_dns;
  double dns_interval = 1;
  double drain_delay = 0;
  double drain_timeout = 30;
  double failover_timeout = 60;
  FrontEndOptions front_end;
  ImageLimits images;
  std::string log_format = "text";

  // What `baton up` gives its routers.
  std::string supervisor;
  std::vector<std::string> http_sockets;
  std::vector<std::string> grpc_sockets;
  int member_port = -1;  // None.
};

void AddFlags(Flags& flags, Options& options);

// Checks the flags that say where the workers are, and drops empty entries from
// the lists. Returns the names to follow.
absl::StatusOr<std::vector<ServiceName>> CheckWorkerFlags(Options& options);

}  // namespace baton::router

#endif  // BATON_ROUTER_OPTIONS_H_
