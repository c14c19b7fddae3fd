// The gRPC front end: baton.v1.Inference and baton.v1.Admin.
#ifndef BATON_ROUTER_GRPC_SERVICES_H_
#define BATON_ROUTER_GRPC_SERVICES_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/front_end.h"

namespace baton::router {

class Access;
class Router;

class GrpcFrontEnd {
 public:
  // Serves `router` with health and reflection, which need no key. `router` and
  // `access` must outlive it.
  static absl::StatusOr<std::unique_ptr<GrpcFrontEnd>> Start(
      Router& router, const Access& access, const std::string& host, int port,
      const FrontEndSettings& settings);
  // Cancels the calls that do not end within a moment.
  ~GrpcFrontEnd();

  int port() const;
  // Readiness is the health of "baton.v1.Inference"; it starts false. The empty
  // service name is liveness, and always serving. Any thread may call it.
  void SetReady(bool ready);

 private:
  struct Parts;

  explicit GrpcFrontEnd(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_GRPC_SERVICES_H_
