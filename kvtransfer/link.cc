#include "kvtransfer/link.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/time/clock.h"
#include "common/log.h"
#include "common/status.h"
#include "kvtransfer/ranks/crew.h"

namespace baton::kvtransfer {
namespace {

auto SlownessOf(const v1::LinkPath& path) {
  constexpr std::array<std::string_view, 4> kFastestFirst = {
      "cuda_ipc", "nccl", "rdma", "shared_memory"};
  return std::pair(
      path.staged(),
      std::ranges::find(kFastestFirst, path.kind()) - kFastestFirst.begin());
}

template <typename T>
void DropFirst(std::vector<T>& list, std::ptrdiff_t count) {
  list.erase(list.begin(), list.begin() + count);
}

}  // namespace

// What the ranks have yet to read, and the checksums that it must have.
class Link::Reading {
 public:
  Reading(const Link& link, bool sums) : link_(link), sums_(sums) {}

  void Add(int32_t rank, ReadOrder::Item item, std::vector<uint64_t> sums) {
    bytes_ += item.move().bytes();
    ReadOrder& order = orders_[rank];
    order.id = link_.id_;
    order.sums = sums_;
    order.items.push_back(std::move(item));
    expected_[rank].push_back(std::move(sums));
  }

  int64_t bytes() const { return bytes_; }
  bool empty() const { return orders_.empty(); }
  // For people.
  std::string FirstPage() const {
    const ReadOrder::Item& item = orders_.begin()->second.items.front();
    return link_.peer_ranks_ == 1
               ? fmt::format("prefill's page {}", item.sources.front())
               : fmt::format("page {} of prefill's rank {}",
                             item.sources.front(), item.source);
  }

  // Returns what is left: each item from its first damaged page on.
  absl::StatusOr<Reading> Read() && {
    BATON_ASSIGN_OR_RETURN(const ByRank<Checksums> found,
                           link_.local_.crew.Ask(orders_));
    Reading rest(link_, sums_);
    if (!sums_) return rest;
    for (auto& [rank, order] : orders_) {
      for (size_t i = 0; i < order.items.size(); ++i) {
        std::vector<uint64_t>& sums = expected_[rank][i];
        const auto sound =
            std::ranges::mismatch(sums, found.at(rank).at(i)).in1 -
            sums.begin();
        if (sound == std::ssize(sums)) continue;
        DropFirst(sums, sound);
        DropFirst(order.items[i].sources, sound);
        DropFirst(order.items[i].destinations, sound);
        rest.Add(rank, std::move(order.items[i]), std::move(sums));
      }
    }
    return rest;
  }

 private:
  const Link& link_;
  const bool sums_;
  ByRank<ReadOrder> orders_;
  ByRank<Checksums> expected_;
  int64_t bytes_ = 0;
};

absl::StatusOr<std::unique_ptr<Link>> Link::Open(LocalSide& local,
                                                 const std::string& address,
                                                 uint64_t incarnation) {
  const Rank& own = local.crew.own();
  BATON_ASSIGN_OR_RETURN(const Acquaintance peer,
                         own.ShakeHands(address, incarnation));
  BATON_ASSIGN_OR_RETURN(
      Route route,
      Route::Between(peer.response.manifest().split(), own.manifest().split()));
  std::unique_ptr<Link> link(new Link(local, peer, std::move(route)));
  BATON_RETURN_IF_ERROR(link->Connect(address, peer));
  return link;
}

Link::Link(LocalSide& local, const Acquaintance& peer, Route route)
    : local_(local),
      id_(local.crew.NewId()),
      channel_(peer.channel),
      peer_{.pages = peer.response.pool().pages(),
            .page_bytes = peer.response.manifest().page_bytes()},
      peer_ranks_(peer.response.manifest().split().ranks()),
      route_(std::move(route)) {}

Link::~Link() {
  ByRank<CloseOrder> orders;
  for (int32_t rank = 0; rank < local_.crew.size(); ++rank)
    orders[rank] = {id_};
  // It fails only if the group has ended.
  local_.crew.Ask(orders).IgnoreError();
}

absl::Status Link::Connect(const std::string& address,
                           const Acquaintance& peer) {
  Crew& crew = local_.crew;
  BATON_ASSIGN_OR_RETURN(ConnectOrder::Answer own,
                         crew.own().Connect(id_, peer, route_.SourcesOf(0)));
  ByRank<ConnectOrder> orders;
  for (int32_t rank = 1; rank < crew.size(); ++rank) {
    orders[rank] = {id_, address, peer.response.incarnation(),
                    route_.SourcesOf(rank)};
  }
  BATON_ASSIGN_OR_RETURN(ByRank<ConnectOrder::Answer> paths, crew.Ask(orders));
  paths[0] = std::move(own);
  for (const auto& [rank, of_rank] : paths) {
    for (const std::string& bytes : of_rank) {
      v1::LinkPath path;
      BATON_CHECK(path.ParseFromString(bytes));
      if (path_.kind().empty() || SlownessOf(path) > SlownessOf(path_))
        path_ = path;
    }
  }
  return absl::OkStatus();
}

const v1::Split* Link::split_for_peer() const {
  const bool groups = peer_ranks_ > 1 || local_.crew.size() > 1;
  return groups ? &local_.crew.own().manifest().split() : nullptr;
}

// The peer's ranks die as one, so rank 0's sessions tell of them all.
absl::Status Link::health() const {
  const absl::MutexLock lock(&mutex_);
  return health_.ok() ? local_.crew.own().Health(id_) : health_;
}

absl::StatusOr<int64_t> Link::Pull(const v1::PrefillNotice& notice,
                                   std::span<const int32_t> destinations,
                                   int32_t owner,
                                   const std::function<bool()>& cancelled) {
  BATON_CHECK(std::ssize(destinations) == notice.pages_size());
  if (destinations.empty()) return 0;
  const std::span sources(notice.pages().data(), destinations.size());
  const auto in_pool = [&](int32_t page) {
    return page >= 0 && page < peer_.pages;
  };
  if (!peer_.Holds({notice.offset(), notice.bytes()}) ||
      !std::ranges::all_of(sources, in_pool)) {
    return InvalidArgument("prefill announced something outside its pool");
  }
  BATON_ASSIGN_OR_RETURN(std::vector<Share> shares,
                         route_.SharesOf(notice, owner));
  std::ptrdiff_t needed = 0;
  for (const Share& share : shares) needed += std::ssize(share.places);
  if (needed != notice.checksums_size()) {
    return InvalidArgument("prefill announced {} checksums, not {}",
                           notice.checksums_size(), needed);
  }

  Reading reading(*this, /*sums=*/true);
  auto next = notice.checksums().begin();
  for (Share& share : shares) {
    const auto first = std::exchange(next, next + std::ssize(share.places));
    reading.Add(share.destination,
                {share.source, share.Pick(sources), share.Pick(destinations),
                 std::move(share.runs)},
                {first, next});
  }
  const int64_t bytes = reading.bytes();
  BATON_RETURN_IF_ERROR(ReadVerified(std::move(reading), cancelled));
  return bytes;
}

absl::Status Link::Try() {
  const Pool& pool = local_.crew.own().pool();
  return local_.spare_page.WithPart(pool, [&](Slice part) {
    // The peer's pages may be smaller than ours.
    const int64_t bytes = std::min(part.bytes, peer_.page_bytes);
    const int64_t source = std::min(part.offset, peer_.page_bytes - bytes);
    const uint64_t expected = SpareChecksum({source, bytes});
    Reading reading(*this, /*sums=*/true);
    for (int32_t rank = 0; rank < local_.crew.size(); ++rank) {
      for (const int32_t from : route_.SourcesOf(rank)) {
        reading.Add(
            rank,
            {from, {peer_.pages}, {pool.pages}, {{source, part.offset, bytes}}},
            {expected});
      }
    }
    return ReadVerified(std::move(reading));
  });
}

absl::StatusOr<double> Link::Measure() {
  // Doubles the transfer until it is long enough to time.
  constexpr int64_t kMostBytes = 256 << 20;
  constexpr absl::Duration kLongEnough = absl::Milliseconds(100);
  const absl::MutexLock lock(&local_.spare_page.whole());
  v1::PrefillNotice notice;
  notice.set_bytes(peer_.page_bytes);
  for (int count = 1;; count *= 2) {
    // Every other page, since a prompt's are seldom neighbours.
    while (notice.pages_size() < count) {
      notice.add_pages(2 * notice.pages_size() % peer_.pages);
      notice.add_tables(0);
    }
    const std::span sources(notice.pages().data(), notice.pages().size());
    const std::vector<int32_t> spare(count, local_.crew.own().pool().pages);
    BATON_ASSIGN_OR_RETURN(const std::vector<Share> shares,
                           route_.SharesOf(notice, 0));
    Reading reading(*this, /*sums=*/false);
    for (const Share& share : shares) {
      reading.Add(
          share.destination,
          {share.source, share.Pick(sources), share.Pick(spare), share.runs},
          {});
    }
    const int64_t bytes = reading.bytes();
    const absl::Time start = absl::Now();
    BATON_RETURN_IF_ERROR(health());
    BATON_RETURN_IF_ERROR(Break(std::move(reading).Read().status()));
    const absl::Duration took = absl::Now() - start;
    if (took >= kLongEnough || 2 * bytes > kMostBytes || bytes == 0) {
      return static_cast<double>(bytes) / absl::ToDoubleSeconds(took);
    }
  }
}

absl::Status Link::ReadVerified(Reading reading,
                                const std::function<bool()>& cancelled) {
  std::optional<Reading> left(std::move(reading));
  for (bool retried = false;; retried = true) {
    BATON_RETURN_IF_ERROR(health());
    absl::StatusOr<Reading> rest = std::move(*left).Read();
    BATON_RETURN_IF_ERROR(Break(rest.status()));
    if (rest->empty()) return absl::OkStatus();
    if (cancelled && cancelled()) return Cancelled("the request has gone");

    ++local_.checksum_mismatches;
    if (retried) {
      return Break(DataLoss("{} failed its checksum twice", rest->FirstPage()));
    }
    LogWarning("{} failed its checksum; reading it again", rest->FirstPage());
    left.emplace(*std::move(rest));
  }
}

absl::Status Link::Break(absl::Status cause) {
  const absl::MutexLock lock(&mutex_);
  health_.Update(cause);
  return cause;
}

}  // namespace baton::kvtransfer
