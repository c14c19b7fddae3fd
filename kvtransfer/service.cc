#include "kvtransfer/service.h"

#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/grpc.h"
#include "common/status.h"
#include "kvtransfer/session.h"

namespace baton::kvtransfer {

absl::StatusOr<std::unique_ptr<TransferService>> TransferService::Create(
    CacheContents contents, const Pool& pool, kernels::Device& device,
    std::unique_ptr<Transport> transport, ServiceOptions options) {
  contents.fields.emplace_back("transport", transport->name());
  BATON_ASSIGN_OR_RETURN(v1::Manifest manifest, MakeManifest(contents, pool));
  BATON_RETURN_IF_ERROR(FillSparePage(pool, device));
  return std::unique_ptr<TransferService>(
      new TransferService(std::move(manifest), pool, device,
                          std::move(transport), std::move(options)));
}

TransferService::TransferService(v1::Manifest manifest, const Pool& pool,
                                 kernels::Device& device,
                                 std::unique_ptr<Transport> transport,
                                 ServiceOptions options)
    : manifest_(std::move(manifest)),
      options_(std::move(options)),
      local_{.pool = pool, .device = device, .timeout = options_.timeout},
      transport_(std::move(transport)) {}

absl::StatusOr<v1::HandshakeResponse> TransferService::Accept(
    const v1::HandshakeRequest& request) const {
  BATON_RETURN_IF_ERROR(CompareManifests(manifest_, request.manifest()));
  v1::HandshakeResponse response;
  *response.mutable_manifest() = manifest_;
  *response.mutable_pool() = transport_->Access();
  response.set_incarnation(options_.incarnation);
  return response;
}

absl::Status TransferService::Serve(const v1::SessionRequest::Open& open,
                                    PeerSession& session) {
  if (open.incarnation() != options_.incarnation) {
    return Unavailable("it has restarted since the handshake");
  }
  return transport_->Serve(open, session, options_.timeout);
}

absl::StatusOr<v1::PrefillNotice> TransferService::Announce(
    std::span<const int32_t> pages, Slice slice) const {
  BATON_ASSIGN_OR_RETURN(const std::vector<uint64_t> sums,
                         local_.Checksum(pages, slice));
  v1::PrefillNotice notice;
  notice.mutable_pages()->Add(pages.begin(), pages.end());
  notice.mutable_checksums()->Add(sums.begin(), sums.end());
  notice.set_offset(slice.offset);
  notice.set_bytes(slice.bytes);
  return notice;
}

absl::StatusOr<std::unique_ptr<Link>> TransferService::Connect(
    const std::shared_ptr<grpc::ChannelInterface>& channel,
    uint64_t incarnation) {
  const absl::Time deadline = absl::Now() + options_.timeout;
  const std::unique_ptr<v1::Transfer::Stub> stub =
      v1::Transfer::NewStub(channel);
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(deadline));
  v1::HandshakeRequest request;
  *request.mutable_manifest() = manifest_;
  v1::HandshakeResponse peer;
  BATON_RETURN_IF_ERROR(FromGrpc(stub->Handshake(&context, request, &peer)));
  if (peer.incarnation() != incarnation) {
    return Unavailable("the prefill worker has restarted");
  }
  // Prefill has compared the manifests too, but it is decode that would give
  // the wrong answer.
  BATON_RETURN_IF_ERROR(CompareManifests(peer.manifest(), manifest_));
  BATON_RETURN_IF_ERROR(CheckRegionsAreOffered(manifest_, peer.pool()));

  auto session = std::make_unique<Session>(*stub);
  BATON_ASSIGN_OR_RETURN(std::unique_ptr<Connection> connection,
                         transport_->Connect(peer, *session, deadline));
  auto link = std::make_unique<Link>(local_, peer.pool().pages(),
                                     std::move(session), std::move(connection));
  BATON_RETURN_IF_ERROR(Annotate(link->Try(), "the trial transfer failed"));
  BATON_RETURN_IF_ERROR(CheckSpeed(link->path()));
  return link;
}

absl::Status TransferService::CheckSpeed(const v1::LinkPath& path) const {
  const std::string& required = options_.required_link;
  if (required.empty() || (!path.staged() && (path.kind() == required ||
                                              path.kind() == "cuda_ipc"))) {
    return absl::OkStatus();
  }
  return FailedPrecondition("--require-link is {}, and this pair has only {}{}",
                            required, path.kind(),
                            path.staged() ? " through host memory" : "");
}

}  // namespace baton::kvtransfer
