// The questions that `baton doctor` puts to the workers.
#ifndef BATON_ROUTER_DIAGNOSIS_H_
#define BATON_ROUTER_DIAGNOSIS_H_

#include "absl/time/time.h"
#include "baton/v1/admin.pb.h"
#include "router/registry.h"

namespace grpc {
class ServerContext;
}

namespace baton::router {

// Has every ready worker describe its host, and every decode worker time its
// ready links, one after another. Blocks. Each question gets `timeout`, and all
// end when `caller` does, if there is one. A failure is reported in its entry.
v1::DiagnoseResponse Diagnose(const Survey& survey,
                              const grpc::ServerContext* caller,
                              absl::Duration timeout = absl::Seconds(30));

}  // namespace baton::router

#endif  // BATON_ROUTER_DIAGNOSIS_H_
