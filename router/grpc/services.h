// The gRPC front end: baton.v1.Inference and baton.v1.Admin.
#ifndef BATON_ROUTER_GRPC_SERVICES_H_
#define BATON_ROUTER_GRPC_SERVICES_H_

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/front_end.h"
#include "common/listener.h"

namespace grpc {
class Channel;
}

namespace baton::router {

class Access;
class Router;

class GrpcFrontEnd {
 public:
  // Serves `router` with health and reflection, which need no key. `router` and
  // `access` must outlive it. `supervisor` is null unless `baton up` runs it.
  static absl::StatusOr<std::unique_ptr<GrpcFrontEnd>> Start(
      Router& router, const Access& access, const FrontEndSettings& settings,
      std::shared_ptr<grpc::Channel> supervisor);
  // Cancels the calls that do not end within a moment.
  ~GrpcFrontEnd();

  // For one listener, which must stop before this is destroyed. It closes
  // connections beyond --max-connections.
  Listener::Adopt NewAdopter();
  // Serves health alone on another port, in plain text, as a kubelet needs it.
  // Call it before SetReady. Returns the port.
  absl::StatusOr<int> ServeProbes(const std::string& host, int port);

  // Any thread may call the rest.

  // Readiness is the health of "baton.v1.Inference"; it starts false. The empty
  // service name is liveness, and always serving.
  void SetReady(bool ready);
  // From now on Generate, Tokenize and Detokenize are UNAVAILABLE.
  void RefuseWork();
  // Whether one of those three has begun or ended within `period`.
  bool UsedWithin(std::chrono::milliseconds period) const;

 private:
  struct Parts;

  explicit GrpcFrontEnd(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_GRPC_SERVICES_H_
