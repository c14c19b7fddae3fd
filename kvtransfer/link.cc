#include "kvtransfer/link.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "common/log.h"
#include "common/status.h"
#include "kvtransfer/session.h"

namespace baton::kvtransfer {

absl::StatusOr<std::vector<uint64_t>> LocalSide::Checksum(
    std::span<const int32_t> pages, Slice slice) const {
  std::vector<uint64_t> sums(pages.size());
  if (!pages.empty() && !device.ChecksumPages(pool.At(pages, slice), sums)) {
    return Internal("cannot checksum pages: {}", device.error());
  }
  return sums;
}

Link::Link(LocalSide& local, int32_t peer_pages,
           std::unique_ptr<Session> session,
           std::unique_ptr<Connection> connection)
    : local_(local),
      peer_pages_(peer_pages),
      session_(std::move(session)),
      connection_(std::move(connection)) {}

Link::~Link() = default;

absl::Status Link::health() const {
  const absl::MutexLock lock(&mutex_);
  return health_.ok() ? session_->status() : health_;
}

absl::Status Link::Pull(const v1::PrefillNotice& notice,
                        std::span<const int32_t> destinations,
                        const std::function<bool()>& cancelled) {
  BATON_CHECK(std::ssize(destinations) == notice.pages_size());
  if (destinations.empty()) return absl::OkStatus();
  const Move move{{notice.pages().data(), destinations.size()},
                  destinations,
                  {notice.offset(), notice.bytes()}};
  const auto in_pool = [&](int32_t page) {
    return page >= 0 && page < peer_pages_;
  };
  if (notice.checksums_size() != notice.pages_size() ||
      !local_.pool.Holds(move.slice) ||
      !std::ranges::all_of(move.sources, in_pool)) {
    return InvalidArgument(
        "prefill announced something outside its pool, or without checksums");
  }
  return ReadVerified(move, {notice.checksums().data(), destinations.size()},
                      cancelled);
}

absl::Status Link::Try() {
  return local_.spare_page.WithPart(local_.pool, [&](Slice part) {
    const uint64_t expected = SpareChecksum(part);
    return ReadVerified({{&peer_pages_, 1}, {&local_.pool.pages, 1}, part},
                        {&expected, 1});
  });
}

absl::StatusOr<double> Link::Measure() {
  // Doubles the transfer until it is long enough to time.
  constexpr int64_t kMostBytes = 256 << 20;
  constexpr absl::Duration kLongEnough = absl::Milliseconds(100);
  const absl::MutexLock lock(&local_.spare_page.whole());
  std::vector<int32_t> sources;
  for (size_t count = 1;; count *= 2) {
    // Every other page, since a prompt's are seldom neighbours.
    while (sources.size() < count) {
      sources.push_back(static_cast<int32_t>(2 * sources.size() % peer_pages_));
    }
    const std::vector<int32_t> destinations(count, local_.pool.pages);
    const Move move{sources, destinations, local_.pool.whole_page()};
    const absl::Time start = absl::Now();
    BATON_RETURN_IF_ERROR(Read(move));
    const absl::Duration took = absl::Now() - start;
    if (took >= kLongEnough || 2 * move.bytes() > kMostBytes) {
      return static_cast<double>(move.bytes()) / absl::ToDoubleSeconds(took);
    }
  }
}

absl::Status Link::ReadVerified(Move move, std::span<const uint64_t> checksums,
                                const std::function<bool()>& cancelled) {
  for (bool retried = false;; retried = true) {
    BATON_RETURN_IF_ERROR(Read(move));
    BATON_ASSIGN_OR_RETURN(const std::vector<uint64_t> sums,
                           local_.Checksum(move.destinations, move.slice));
    const auto damaged =
        std::ranges::mismatch(sums, checksums).in1 - sums.begin();
    if (damaged == std::ssize(sums)) return absl::OkStatus();
    if (cancelled && cancelled()) return Cancelled("the request has gone");

    ++local_.checksum_mismatches;
    const int32_t page = move.sources[damaged];
    if (retried) {
      return Break(
          DataLoss("prefill's page {} failed its checksum twice", page));
    }
    LogWarning("prefill's page {} failed its checksum; reading it again", page);
    move.sources = move.sources.subspan(damaged);
    move.destinations = move.destinations.subspan(damaged);
    checksums = checksums.subspan(damaged);
  }
}

absl::Status Link::Read(const Move& move) {
  BATON_RETURN_IF_ERROR(health());
  return Break(connection_->Read(move, absl::Now() + local_.timeout));
}

absl::Status Link::Break(absl::Status cause) {
  const absl::MutexLock lock(&mutex_);
  health_.Update(cause);
  return cause;
}

}  // namespace baton::kvtransfer
