#include "kvtransfer/service.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "group/group.h"
#include "kvtransfer/page_parts.h"
#include "kvtransfer/ranks/crew.h"

namespace baton::kvtransfer {
namespace {

// Registering a large pool can take minutes.
constexpr std::chrono::minutes kStartTimeout(10);

// Rank 0 speaks for all, so a rank on another host must not have other weights.
absl::StatusOr<std::vector<v1::PoolAccess>> GatherPools(const Rank& own,
                                                        group::Group* group) {
  if (group == nullptr) return std::vector{own.transport().Access()};
  v1::HandshakeResponse offer;
  *offer.mutable_manifest() = own.manifest();
  *offer.mutable_pool() = own.transport().Access();
  BATON_ASSIGN_OR_RETURN(
      const std::vector<std::string> offers,
      group->Gather(offer.SerializeAsString(), kStartTimeout));
  v1::Manifest first;
  std::vector<v1::PoolAccess> pools;
  for (int32_t rank = 0; rank < group->size(); ++rank) {
    BATON_CHECK(offer.ParseFromString(offers[rank]));
    if (rank == 0) first = offer.manifest();
    BATON_RETURN_IF_ERROR(CompareRanks(first, offer.manifest(), rank));
    BATON_CHECK(offer.pool().pages() == own.pool().pages);
    pools.push_back(offer.pool());
  }
  return pools;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TransferService>> TransferService::Create(
    CacheContents contents, const Pool& pool, kernels::Device& device,
    std::unique_ptr<Transport> transport, ServiceOptions options) {
  BATON_CHECK(contents.ranks == (options.group ? options.group->size() : 1));
  contents.fields.emplace_back("transport", transport->name());
  BATON_ASSIGN_OR_RETURN(v1::Manifest manifest, MakeManifest(contents, pool));
  BATON_RETURN_IF_ERROR(FillSparePage(pool, device));
  auto rank = std::make_unique<Rank>(std::move(manifest), pool, device,
                                     std::move(transport), options.timeout);
  BATON_ASSIGN_OR_RETURN(std::vector<v1::PoolAccess> pools,
                         GatherPools(*rank, options.group));
  return std::unique_ptr<TransferService>(new TransferService(
      std::move(rank), std::move(pools), std::move(options)));
}

TransferService::TransferService(std::unique_ptr<Rank> rank,
                                 std::vector<v1::PoolAccess> pools,
                                 ServiceOptions options)
    : options_(std::move(options)),
      pools_(std::move(pools)),
      rank_(std::move(rank)),
      crew_(std::make_unique<Crew>(*rank_, options_.group)),
      local_{.crew = *crew_} {}

TransferService::~TransferService() = default;

const v1::Manifest& TransferService::manifest() const {
  return rank_->manifest();
}

const Pool& TransferService::pool() const { return rank_->pool(); }

const Transport& TransferService::transport() const {
  return rank_->transport();
}

absl::StatusOr<v1::HandshakeResponse> TransferService::Accept(
    const v1::HandshakeRequest& request) const {
  BATON_RETURN_IF_ERROR(CompareManifests(manifest(), request.manifest()));
  v1::HandshakeResponse response;
  *response.mutable_manifest() = manifest();
  *response.mutable_pool() = pools_.front();
  for (const v1::PoolAccess& pool : std::span(pools_).subspan(1)) {
    *response.add_other_pools() = pool;
  }
  response.set_incarnation(options_.incarnation);
  return response;
}

absl::Status TransferService::Serve(const v1::SessionRequest::Open& open,
                                    PeerSession& session) {
  if (open.incarnation() != options_.incarnation) {
    return Unavailable("it has restarted since the handshake");
  }
  if (open.rank() < 0 || open.rank() >= crew_->size()) {
    return InvalidArgument("it has no rank {}", open.rank());
  }
  if (open.rank() > 0) return Relay(open, session);
  return rank_->transport().Serve(open, session, options_.timeout);
}

absl::Status TransferService::Relay(const v1::SessionRequest::Open& open,
                                    PeerSession& session) {
  const int32_t rank = open.rank();
  const uint64_t id = crew_->NewId();
  const absl::Cleanup close = [&] {
    // It fails only if the group has ended.
    crew_->Ask<CloseOrder>({{rank, {id}}}).IgnoreError();
  };
  v1::SessionRequest request;
  *request.mutable_open() = open;
  do {
    TurnOrder order{id, request.SerializeAsString()};
    for (bool busy = true; busy && !session.ended(); order.request.reset()) {
      BATON_ASSIGN_OR_RETURN(const ByRank<TurnOrder::Answer> answers,
                             crew_->Ask<TurnOrder>({{rank, order}}));
      for (const std::string& bytes : answers.at(rank).replies) {
        v1::SessionReply reply;
        BATON_CHECK(reply.ParseFromString(bytes));
        session.Reply(reply);
      }
      busy = answers.at(rank).busy;
    }
  } while (!session.ended() && session.Next(*request.mutable_run()));
  return absl::OkStatus();
}

absl::StatusOr<Route> TransferService::RouteFor(
    const v1::PrefillControl::Start& start) const {
  const v1::Split& own = manifest().split();
  if (start.has_split()) return Route::Between(own, start.split());
  if (own.ranks() == 1) return Route::Between(own, own);
  return InvalidArgument("decode has not said how its ranks share its cache");
}

absl::StatusOr<v1::PrefillNotice> TransferService::Announce(
    const Route& route, const Finished& finished) const {
  v1::PrefillNotice notice;
  notice.mutable_pages()->Add(finished.pages.begin(), finished.pages.end());
  notice.set_offset(finished.slice.offset);
  notice.set_bytes(finished.slice.bytes);
  notice.set_rank(finished.owner);
  if (route.needs_tables()) {
    notice.mutable_tables()->Add(finished.tables.begin(),
                                 finished.tables.end());
  }
  BATON_ASSIGN_OR_RETURN(const std::vector<Share> shares,
                         route.SharesOf(notice, /*owner=*/0));

  ByRank<SumOrder> orders;
  std::vector<std::ptrdiff_t> places;  // Of each share, in its source's order.
  for (const Share& share : shares) {
    std::vector<SumOrder::Item>& items = orders[share.source].items;
    SumOrder::Item item{share.Pick(finished.pages), SourcesOf(share.runs)};
    // What several of decode's ranks pull is summed once.
    places.push_back(std::ranges::find(items, item) - items.begin());
    if (places.back() == std::ssize(items)) items.push_back(std::move(item));
  }
  BATON_ASSIGN_OR_RETURN(const ByRank<Checksums> sums, crew_->Ask(orders));
  for (size_t i = 0; i < shares.size(); ++i) {
    const auto& of_share = sums.at(shares[i].source).at(places[i]);
    notice.mutable_checksums()->Add(of_share.begin(), of_share.end());
  }
  return notice;
}

absl::StatusOr<std::unique_ptr<Link>> TransferService::Connect(
    const std::string& address, uint64_t incarnation) {
  BATON_ASSIGN_OR_RETURN(std::unique_ptr<Link> link,
                         Link::Open(local_, address, incarnation));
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
