// The gRPC side of `baton up`: baton.v1.Supervisor, probes, and the questions
// that it puts to its routers.
#ifndef BATON_CLI_SUPERVISOR_SERVER_H_
#define BATON_CLI_SUPERVISOR_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cli/roster.h"
#include "common/grpc_security.h"

namespace baton::cli {

// For the main thread, after BlockStopSignals.
class SupervisorServer {
 public:
  // Listens on loopback, for callers that have `secret`. `roster` must outlive
  // it.
  static absl::StatusOr<std::unique_ptr<SupervisorServer>> Start(
      Roster& roster, const std::string& secret);
  ~SupervisorServer();

  std::string address() const;

  // Serves health as a router's --probe-port does.
  absl::Status ServeProbes(const std::string& host, int port);
  void SetReady(bool ready);

  // From now on, tells the roster which members the routers have taken up or
  // dropped.
  void WatchRouters(const ChannelSecurity& security);

 private:
  struct Parts;

  explicit SupervisorServer(std::unique_ptr<Parts> parts);

  const std::unique_ptr<Parts> parts_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_SUPERVISOR_SERVER_H_
