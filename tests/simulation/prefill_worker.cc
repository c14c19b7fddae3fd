#include "tests/simulation/prefill_worker.h"

#include <utility>

#include "common/status.h"
#include "worker/convert.h"

namespace baton::simulation {
namespace {

constexpr Duration kSignOfLifeInterval = 250ms;
constexpr Duration kCancelCheckInterval = 100ms;

absl::Status CheckIncarnation(Worker& worker, uint64_t expected) {
  if (expected == worker.incarnation()) return absl::OkStatus();
  worker.context().Note(worker.node(), "refused its predecessor's call");
  return Unavailable("the prefill worker has restarted");
}

// Stands for the handshake too: every manifest here is the same.
class SessionHandler final : public Worker::Handler {
 public:
  using Handler::Handler;

 private:
  void Advance() override {
    if (stream_.end()) return Return(*stream_.end());
    const auto request = stream_.Read<v1::SessionRequest>();
    if (!request) return;
    const absl::Status status =
        CheckIncarnation(worker_, request->open().incarnation());
    if (!status.ok()) return Return(status);
    stream_.Write(PoolKeys{worker_.engine().device(), worker_.process()});
  }
};

class ComputeHandler final : public Worker::Handler {
 public:
  ComputeHandler(Worker& worker, Stream stream)
      : Handler(worker, std::move(stream)),
        lease_(*worker.process(), context_.deployment.transfer_timeout, [this] {
          if (announced_) context_.Note(worker_.node(), "the lease ran out");
          stream_.Cancel();
        }) {}

 private:
  void Advance() override {
    if (stream_.cancelled()) return Return(*stream_.end());
    if (!ticket_) {
      const auto control = stream_.Read<v1::PrefillControl>();
      if (!control) return;
      if (const absl::Status status = Start(control->start()); !status.ok()) {
        return Return(status);
      }
    }
    if (!announced_) Announce();
    if (!announced_) return;
    while (stream_.Read<v1::PrefillControl>()) lease_.Feed();
    if (stream_.end()) Return(absl::OkStatus());
  }

  absl::Status Start(const v1::PrefillControl::Start& start) {
    BATON_RETURN_IF_ERROR(CheckIncarnation(worker_, start.incarnation()));
    Request request = FromProto(start.request());
    request.first_exported_page = start.first_page();
    request.first_exported_window_page = start.first_window_page();
    BATON_ASSIGN_OR_RETURN(
        ticket_,
        worker_.engine().Submit(std::move(request), HandOff::kExport, Wake()));
    last_notice_ = context_.clock.now();
    thread_.Every(kCancelCheckInterval, Wake());
    return absl::OkStatus();
  }

  void Announce() {
    Update update = ticket_->Take().value_or(Update{});
    BATON_CHECK(update.status.ok());
    lease_.Feed();
    announced_ = !update.tokens.empty();
    const Time now = context_.clock.now();
    if (update.finished.empty() &&
        (announced_ || now - last_notice_ >= kSignOfLifeInterval)) {
      update.finished.emplace_back();
      ++context_.tally[announced_ ? "a hand-off of no pages" : "sign of life"];
    }
    for (const FinishedPages& finished : update.finished) {
      v1::PrefillNotice notice = Describe(finished);
      if (announced_ && &finished == &update.finished.back()) {
        SetContinuation(update, notice);
      }
      stream_.Write(std::move(notice));
      last_notice_ = now;
    }
  }

  v1::PrefillNotice Describe(const FinishedPages& finished) const {
    v1::PrefillNotice notice;
    notice.set_offset(finished.offset);
    notice.set_bytes(finished.bytes);
    for (const int32_t page : finished.pages) {
      notice.add_pages(page);
      notice.add_checksums(worker_.engine().device()->Checksum(
          page, finished.offset, finished.bytes));
    }
    return notice;
  }

  Watchdog lease_;
  std::unique_ptr<Ticket> ticket_;
  Time last_notice_{};
  bool announced_ = false;  // The last notice has gone.
};

class PrefillWorker final : public Worker {
 public:
  using Worker::Worker;

 private:
  std::unique_ptr<Handler> Serve(Method method, Stream stream) override {
    if (method == Method::kSession) {
      return std::make_unique<SessionHandler>(*this, std::move(stream));
    }
    return std::make_unique<ComputeHandler>(*this, std::move(stream));
  }
};

}  // namespace

std::unique_ptr<Worker> StartPrefillWorker(Context& context, Network& network,
                                           int node) {
  return std::make_unique<PrefillWorker>(context, network, node,
                                         context.deployment.prefill);
}

}  // namespace baton::simulation
