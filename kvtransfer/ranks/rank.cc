#include "kvtransfer/ranks/rank.h"

#include <grpcpp/channel.h>

#include <utility>

#include "absl/time/clock.h"
#include "common/grpc.h"
#include "common/status.h"
#include "kvtransfer/manifest.h"
#include "kvtransfer/page_parts.h"
#include "kvtransfer/ranks/relayed_session.h"
#include "kvtransfer/session.h"

namespace baton::kvtransfer {
namespace {

const v1::PoolAccess& PoolOf(const v1::HandshakeResponse& peer, int32_t rank) {
  return rank == 0 ? peer.pool() : peer.other_pools(rank - 1);
}

absl::Status CheckPools(const v1::HandshakeResponse& peer) {
  const v1::Split& split = peer.manifest().split();
  if (peer.other_pools_size() + 1 != split.ranks() ||
      split.page_bytes() != peer.manifest().page_bytes()) {
    return FailedPrecondition("prefill's pools are not those of its {} ranks",
                              split.ranks());
  }
  for (int32_t rank = 0; rank < split.ranks(); ++rank) {
    const v1::PoolAccess& pool = PoolOf(peer, rank);
    if (pool.pages() != peer.pool().pages()) {
      return FailedPrecondition("prefill's rank {} has {} pages, not {}", rank,
                                pool.pages(), peer.pool().pages());
    }
    BATON_RETURN_IF_ERROR(CheckRegionsAreOffered(peer.manifest(), pool));
  }
  return absl::OkStatus();
}

}  // namespace

struct Rank::Source {
  std::unique_ptr<Session> session;
  std::unique_ptr<Connection> connection;  // It uses the session.
};

Rank::Rank(v1::Manifest manifest, const Pool& pool, kernels::Device& device,
           std::unique_ptr<Transport> transport, absl::Duration timeout)
    : manifest_(std::move(manifest)),
      pool_(pool),
      device_(device),
      transport_(std::move(transport)),
      timeout_(timeout) {}

Rank::~Rank() = default;

absl::StatusOr<Acquaintance> Rank::ShakeHands(const std::string& address,
                                              uint64_t incarnation) const {
  Acquaintance peer{.channel = OpenChannel(address)};
  v1::HandshakeResponse& response = peer.response;
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout_));
  v1::HandshakeRequest request;
  *request.mutable_manifest() = manifest_;
  BATON_RETURN_IF_ERROR(
      FromGrpc(v1::Transfer::NewStub(peer.channel)
                   ->Handshake(&context, request, &response)));
  if (response.incarnation() != incarnation) {
    return Unavailable("the prefill worker has restarted");
  }
  // Prefill has compared the manifests too, but it is decode that would give
  // the wrong answer.
  BATON_RETURN_IF_ERROR(CompareManifests(response.manifest(), manifest_));
  // One that has none has matched only because its layout is ours.
  if (!response.manifest().has_split())
    *response.mutable_manifest()->mutable_split() = manifest_.split();
  BATON_RETURN_IF_ERROR(CheckPools(response));
  return peer;
}

absl::StatusOr<ConnectOrder::Answer> Rank::Connect(
    uint64_t id, const Acquaintance& peer, std::span<const int32_t> sources) {
  const absl::Time deadline = absl::Now() + timeout_;
  const v1::HandshakeResponse& response = peer.response;
  const auto stub = v1::Transfer::NewStub(peer.channel);
  auto made = std::make_shared<Sources>();
  ConnectOrder::Answer paths;
  for (const int32_t rank : sources) {
    RemotePool remote{.access = PoolOf(response, rank),
                      .page_bytes = response.manifest().page_bytes()};
    remote.open.set_incarnation(response.incarnation());
    remote.open.set_rank(rank);
    Source& source = (*made)[rank];
    source.session = std::make_unique<Session>(*stub);
    BATON_ASSIGN_OR_RETURN(
        source.connection,
        transport_->Connect(remote, *source.session, deadline));
    paths.push_back(source.connection->path().SerializeAsString());
  }
  const absl::MutexLock lock(&mutex_);
  sources_[id] = std::move(made);
  return paths;
}

std::shared_ptr<const Rank::Sources> Rank::SourcesOf(uint64_t id) const {
  const absl::MutexLock lock(&mutex_);
  BATON_CHECK(sources_.contains(id));
  return sources_.at(id);
}

absl::Status Rank::Health(uint64_t id) const {
  const std::shared_ptr<const Sources> sources = SourcesOf(id);
  for (const auto& [rank, source] : *sources) {
    BATON_RETURN_IF_ERROR(source.session->status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Checksums> Rank::Obey(const SumOrder& order) const {
  Checksums sums;
  for (const SumOrder::Item& item : order.items) {
    BATON_ASSIGN_OR_RETURN(
        sums.emplace_back(),
        ChecksumParts(device_, {pool_, item.pages, item.parts}));
  }
  return sums;
}

absl::StatusOr<TurnOrder::Answer> Rank::Obey(const TurnOrder& order) {
  v1::SessionRequest request;
  BATON_CHECK(request.ParseFromString(order.request.value_or("")));
  std::shared_ptr<RelayedSession> session;
  {
    const absl::MutexLock lock(&mutex_);
    std::shared_ptr<RelayedSession>& known = sessions_[order.id];
    if (!known) {
      known = std::make_shared<RelayedSession>(*transport_, request.open(),
                                               timeout_);
    }
    session = known;
  }
  if (request.has_run()) session->Deliver(std::move(*request.mutable_run()));
  return session->Collect();
}

absl::StatusOr<ConnectOrder::Answer> Rank::Obey(const ConnectOrder& order) {
  BATON_ASSIGN_OR_RETURN(const Acquaintance peer,
                         ShakeHands(order.address, order.incarnation));
  return Connect(order.id, peer, order.sources);
}

absl::StatusOr<Checksums> Rank::Obey(const ReadOrder& order) const {
  const std::shared_ptr<const Sources> sources = SourcesOf(order.id);
  Checksums sums;
  for (const ReadOrder::Item& item : order.items) {
    const Source& source = sources->at(item.source);
    BATON_RETURN_IF_ERROR(source.session->status());
    BATON_RETURN_IF_ERROR(
        source.connection->Read(item.move(), absl::Now() + timeout_));
    if (!order.sums) continue;
    BATON_ASSIGN_OR_RETURN(sums.emplace_back(),
                           ChecksumParts(device_, {pool_, item.destinations,
                                                   DestinationsOf(item.runs)}));
  }
  return sums;
}

absl::StatusOr<bool> Rank::Obey(const CloseOrder& order) {
  // Closing can take a while: after the unlock.
  decltype(sources_)::node_type sources;
  decltype(sessions_)::node_type session;
  const absl::MutexLock lock(&mutex_);
  sources = sources_.extract(order.id);
  session = sessions_.extract(order.id);
  return !sources.empty() || !session.empty();
}

}  // namespace baton::kvtransfer
