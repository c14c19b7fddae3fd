#include "router/supervisor_client.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "baton/v1/admin.grpc.pb.h"
#include "common/grpc.h"
#include "common/protocol.h"
#include "common/status.h"

namespace baton::router {
namespace {

constexpr std::chrono::seconds kTimeout(5);

absl::StatusOr<v1::Scale> GetScale(
    const std::shared_ptr<grpc::Channel>& supervisor, bool stopping = false) {
  grpc::ClientContext context;
  if (stopping)
    context.AddMetadata(kStoppingMetadata, std::to_string(getpid()));
  context.set_deadline(std::chrono::system_clock::now() + kTimeout);
  v1::Scale scale;
  BATON_RETURN_IF_ERROR(Annotate(
      FromGrpc(
          v1::Supervisor::NewStub(supervisor)->GetScale(&context, {}, &scale)),
      "`baton up` does not answer"));
  return scale;
}

Listing ListRole(const absl::StatusOr<v1::Scale>& scale, bool prefill) {
  if (!scale.ok()) return {prefill, scale.status()};
  std::vector<std::string> addresses;
  for (const v1::Scale::Member& member : scale->members()) {
    if (member.role() == (prefill ? "prefill" : "decode") &&
        !member.grpc_address().empty()) {
      addresses.push_back(member.grpc_address());
    }
  }
  return {prefill, std::move(addresses)};
}

Siblings AskForSiblings(const std::string& id,
                        const std::shared_ptr<grpc::Channel>& supervisor,
                        bool stopping) {
  if (!supervisor) return {};
  const v1::Scale scale = GetScale(supervisor, stopping).value_or(v1::Scale());
  Siblings siblings;
  for (const v1::Scale::Member& member : scale.members()) {
    if (member.role() != "router" || member.id() == id || member.pid() == 0)
      continue;
    if (member.state() == v1::WORKER_STATE_READY) siblings.staying = true;
    if (member.state() == v1::WORKER_STATE_DRAINING) siblings.leaving = true;
  }
  return siblings;
}

}  // namespace

Directory SupervisorDirectory(std::shared_ptr<grpc::Channel> supervisor) {
  return [supervisor = std::move(supervisor)] {
    const absl::StatusOr<v1::Scale> scale = GetScale(supervisor);
    return std::vector{ListRole(scale, /*prefill=*/true),
                       ListRole(scale, /*prefill=*/false)};
  };
}

Siblings SiblingsOf(const std::string& id,
                    const std::shared_ptr<grpc::Channel>& supervisor) {
  return AskForSiblings(id, supervisor, /*stopping=*/false);
}

Siblings AnnounceStop(const std::string& id,
                      const std::shared_ptr<grpc::Channel>& supervisor) {
  return AskForSiblings(id, supervisor, /*stopping=*/true);
}

}  // namespace baton::router
