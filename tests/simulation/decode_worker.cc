#include "tests/simulation/decode_worker.h"

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "common/status.h"
#include "tests/simulation/link.h"
#include "tests/simulation/prompt_import.h"
#include "worker/convert.h"

namespace baton::simulation {
namespace {

constexpr Duration kMaintainInterval = 50ms;

class PrefillLinks {
 public:
  void Add(const v1::PrefillPeer& prefill, std::shared_ptr<Link> link) {
    entries_[prefill.address()] = {prefill.incarnation(), std::move(link)};
  }

  std::shared_ptr<Link> Find(const v1::PrefillPeer& prefill) const {
    const auto found = entries_.find(prefill.address());
    if (found == entries_.end()) return nullptr;
    const auto& [incarnation, link] = found->second;
    const bool sound =
        incarnation == prefill.incarnation() && link && link->health().ok();
    return sound ? link : nullptr;
  }

  void DropBroken() {
    for (auto& [address, entry] : entries_) {
      if (entry.link && !entry.link->health().ok()) entry.link = nullptr;
    }
  }

  void ReportBroken(v1::WorkerStatus& status) const {
    for (const auto& [address, entry] : entries_) {
      if (entry.link) continue;
      v1::BrokenLink& broken = *status.add_broken_links();
      broken.set_prefill_incarnation(entry.incarnation);
      broken.set_problem("it failed");
    }
  }

 private:
  struct Entry {
    uint64_t incarnation = 0;
    std::shared_ptr<Link> link;  // Null once broken.
  };
  std::map<std::string, Entry> entries_;
};

// Opens a session and tries a transfer. As in the real worker, it goes on even
// if the router gives up.
class LinkHandler final : public Worker::Handler {
 public:
  LinkHandler(Worker& worker, Stream stream, PrefillLinks& links)
      : Handler(worker, std::move(stream)), links_(links) {}

 private:
  void Advance() override {
    if (!link_) return Open();
    if (!trial_) return Try();
    if (!trial_->result()) return;
    if (trial_->result()->ok()) links_.Add(prefill_, link_);
    Return(*trial_->result());
  }

  void Open() {
    const auto request = stream_.Read<v1::LinkRequest>();
    if (!request) {
      if (stream_.end()) Return(*stream_.end());
      return;
    }
    prefill_ = request->prefill();
    if (links_.Find(prefill_)) return Return(absl::OkStatus());
    const int peer = std::stoi(prefill_.address());
    link_ = std::make_shared<Link>(Link{
        .peer = peer,
        .session =
            worker_.network().Call({Method::kSession, worker_.node(), peer})});
    link_->session.OnNews(Wake());
    v1::SessionRequest open;
    open.mutable_open()->set_incarnation(prefill_.incarnation());
    link_->session.Write(std::move(open));
    thread_.After(context_.deployment.transfer_timeout, [this] {
      if (!trial_) Return(DeadlineExceeded("prefill did not answer in time"));
    });
  }

  void Try() {
    if (!link_->health().ok()) return Return(link_->health());
    std::optional<PoolKeys> keys = link_->session.Read<PoolKeys>();
    if (!keys) return;
    link_->keys = *std::move(keys);
    const SchedulerOptions& own = worker_.engine().options();
    const int64_t bytes = own.layout.page_bytes;
    v1::PrefillNotice spare;
    spare.add_pages(context_.deployment.prefill.pool_pages);
    spare.add_checksums(ModelDevice(1, own).Checksum(0, 0, bytes));
    spare.set_bytes(bytes);
    trial_.emplace(worker_, link_, spare, std::span(&own.pool_pages, 1),
                   Wake());
  }

  PrefillLinks& links_;
  v1::PrefillPeer prefill_;
  std::shared_ptr<Link> link_;
  std::optional<Pull> trial_;
};

class GenerateHandler final : public Worker::Handler {
 public:
  GenerateHandler(Worker& worker, Stream stream, const PrefillLinks& links)
      : Handler(worker, std::move(stream)), links_(links) {}

 private:
  void Advance() override {
    if (import_ && !import_->Advance()) return;
    import_.reset();
    if (stream_.cancelled()) return Return(*stream_.end());
    if (!ticket_) return Submit();

    const std::optional<Update> update = ticket_->Take();
    if (!update) return;
    BATON_CHECK(update->status.ok());
    if (update->reservation) return Import(*update->reservation);
    v1::DecodeEvent event;
    for (const Token& token : update->tokens) {
      *event.add_tokens() = ToProto(token);
    }
    event.set_finish_reason(ToProto(update->finish));
    stream_.Write(std::move(event));
    if (update->finish != Finish::kNotYet) Return(absl::OkStatus());
  }

  void Submit() {
    request_ = stream_.Read<v1::DecodeRequest>().value();
    const bool imports =
        request_.has_prefill() || request_.prefill_unavailable();
    auto ticket = worker_.engine().Submit(
        FromProto(request_.request()),
        imports ? HandOff::kImport : HandOff::kNone, Wake());
    if (!ticket.ok()) return Return(ticket.status());
    ticket_ = *std::move(ticket);
  }

  void Import(const Reservation& reservation) {
    if (std::shared_ptr<Link> link = links_.Find(request_.prefill())) {
      import_.emplace(worker_, std::move(link), stream_, request_, reservation,
                      *ticket_, Wake());
    } else {
      context_.Note(worker_.node(), "fallback: no_link");
      ticket_->AbandonImport(0);
    }
  }

  const PrefillLinks& links_;
  v1::DecodeRequest request_;
  std::unique_ptr<Ticket> ticket_;
  std::optional<PromptImport> import_;
};

class DecodeWorker final : public Worker {
 public:
  DecodeWorker(Context& context, Network& network, int node)
      : Worker(context, network, node, context.deployment.decode),
        main_(*process()) {
    main_.Every(kMaintainInterval, [this] { links_.DropBroken(); });
  }

  v1::WorkerStatus Status() const override {
    v1::WorkerStatus status = Worker::Status();
    links_.ReportBroken(status);
    return status;
  }

 private:
  std::unique_ptr<Handler> Serve(Method method, Stream stream) override {
    if (method == Method::kLink) {
      return std::make_unique<LinkHandler>(*this, std::move(stream), links_);
    }
    return std::make_unique<GenerateHandler>(*this, std::move(stream), links_);
  }

  Thread main_;
  PrefillLinks links_;
};

}  // namespace

std::unique_ptr<Worker> StartDecodeWorker(Context& context, Network& network,
                                          int node) {
  return std::make_unique<DecodeWorker>(context, network, node);
}

}  // namespace baton::simulation
