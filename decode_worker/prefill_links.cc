#include "decode_worker/prefill_links.h"

#include <grpcpp/channel.h>

#include <utility>

#include "common/grpc.h"
#include "common/log.h"
#include "common/status.h"

namespace baton {

absl::Status PrefillLinks::Connect(const v1::PrefillPeer& prefill,
                                   const kvtransfer::TransferService& transfer,
                                   std::chrono::milliseconds timeout) {
  if (Find(prefill)) return absl::OkStatus();
  auto link = std::make_shared<PrefillLink>();
  link->incarnation = prefill.incarnation();
  link->stub = v1::Prefill::NewStub(OpenChannel(prefill.address()));

  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout);
  v1::HandshakeRequest request;
  *request.mutable_manifest() = transfer.manifest();
  v1::HandshakeResponse response;
  BATON_RETURN_IF_ERROR(
      FromGrpc(link->stub->Handshake(&context, request, &response)));
  if (response.incarnation() != prefill.incarnation()) {
    return Unavailable("the prefill worker at {} has restarted",
                       prefill.address());
  }
  BATON_ASSIGN_OR_RETURN(link->peer, transfer.Link(response));

  LogInfo("linked to the prefill worker at {}", prefill.address());
  const absl::MutexLock lock(&mutex_);
  links_[prefill.address()] = std::move(link);
  return absl::OkStatus();
}

std::shared_ptr<const PrefillLink> PrefillLinks::Find(
    const v1::PrefillPeer& prefill) const {
  const absl::MutexLock lock(&mutex_);
  const auto found = links_.find(prefill.address());
  const bool linked = found != links_.end() &&
                      found->second->incarnation == prefill.incarnation();
  return linked ? found->second : nullptr;
}

}  // namespace baton
