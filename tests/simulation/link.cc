#include "tests/simulation/link.h"

#include <algorithm>
#include <utility>

#include "common/status.h"

namespace baton::simulation {
namespace {

// How often a read that cannot get through tries again.
constexpr Duration kRetransmitInterval = 100ms;

}  // namespace

absl::Status Link::health() const {
  if (!failure.ok() || !session.end()) return failure;
  return Unavailable("the prefill worker has gone");
}

Pull::Pull(Worker& worker, std::shared_ptr<Link> link,
           const v1::PrefillNotice& notice,
           std::span<const int32_t> destinations, Action wake,
           std::function<bool()> cancelled)
    : worker_(worker),
      context_(worker.context()),
      link_(std::move(link)),
      notice_(notice),
      destinations_(destinations.begin(), destinations.end()),
      wake_(std::move(wake)),
      cancelled_(std::move(cancelled)),
      thread_(*worker.process()) {
  if (destinations_.empty()) {
    result_ = absl::OkStatus();
  } else {
    Read();
  }
}

void Pull::Read() {
  if (const absl::Status health = link_->health(); !health.ok()) {
    return Return(health);
  }
  const std::span sources(notice_.pages().data(), destinations_.size());
  const kvtransfer::ByteRun slice{notice_.offset(), notice_.offset(),
                                  notice_.bytes()};
  const kvtransfer::Move move{sources.subspan(verified_),
                              std::span(destinations_).subspan(verified_),
                              {&slice, 1}};
  const int64_t page_bytes = worker_.engine().options().layout.page_bytes;
  const std::vector<kvtransfer::ByteRun> runs =
      PlanRuns(move, page_bytes, page_bytes);
  if (runs.size() < move.sources.size()) ++context_.tally["merged runs"];
  if (runs.size() > 1) ++context_.tally["scattered runs"];
  runs_left_ = runs.size();
  for (const kvtransfer::ByteRun& run : runs) {
    thread_.After(worker_.network().Delay(worker_.node(), link_->peer,
                                          context_.deployment.read_time),
                  [this, run] { Land(run); });
  }
  deadline_.emplace(*worker_.process(), context_.deployment.transfer_timeout,
                    thread_.Bind([this] {
                      context_.Note(worker_.node(), "a read timed out");
                      link_->closed = true;
                      Break(DeadlineExceeded("the pages did not arrive"));
                    }));
}

void Pull::Land(const kvtransfer::ByteRun& run) {
  if (link_->closed) return Break(Unavailable("the endpoint was closed"));
  Network& network = worker_.network();
  const bool needs_peer = !context_.deployment.one_sided_reads;
  const std::shared_ptr<const Process> peer = link_->keys.owner.lock();
  if (network.IsCut(worker_.node(), link_->peer) ||
      (needs_peer && peer && peer->frozen())) {
    return thread_.After(kRetransmitInterval, [this, run] { Land(run); });
  }
  if (needs_peer && !peer) return Break(Unavailable("the peer has died"));

  const std::span<std::byte> from = link_->keys.pool->memory();
  const std::span<std::byte> pool = worker_.engine().device()->memory();
  BATON_CHECK(run.source + run.bytes <= std::ssize(from));
  BATON_CHECK(run.destination + run.bytes <= std::ssize(pool));
  const std::span<std::byte> to = pool.subspan(run.destination, run.bytes);
  std::ranges::copy(from.subspan(run.source, run.bytes), to.begin());

  const Time noisy_until =
      network.Between(worker_.node(), link_->peer).noisy_until;
  if (context_.clock.now() < noisy_until && context_.random.OneIn(3)) {
    const uint64_t bit = context_.random.Bits() % (8 * to.size());
    to[bit / 8] ^= std::byte{1} << bit % 8;
    context_.Note(worker_.node(), "a bit flipped");
  }
  if (--runs_left_ == 0) Verify();
}

void Pull::Verify() {
  const ModelDevice& device = *worker_.engine().device();
  while (verified_ < destinations_.size() &&
         device.Checksum(destinations_[verified_], notice_.offset(),
                         notice_.bytes()) ==
             notice_.checksums(static_cast<int>(verified_))) {
    ++verified_;
  }
  if (verified_ == destinations_.size()) {
    if (retried_) context_.Note(worker_.node(), "a second read mended it");
    return Return(absl::OkStatus());
  }
  if (cancelled_ && cancelled_()) {
    context_.Note(worker_.node(), "a cancelled request read reused pages");
    return Return(Cancelled("the request has gone"));
  }
  context_.Note(worker_.node(), "checksum mismatch");
  if (std::exchange(retried_, true)) {
    return Break(DataLoss("a page failed its checksum twice"));
  }
  Read();
}

void Pull::Break(const absl::Status& cause) {
  link_->failure.Update(cause);
  Return(cause);
}

void Pull::Return(const absl::Status& result) {
  thread_.Stop();
  result_ = result;
  context_.clock.After(context_.Jitter(), wake_);
}

}  // namespace baton::simulation
