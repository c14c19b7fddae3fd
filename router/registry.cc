#include "router/registry.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <cmath>
#include <list>
#include <type_traits>
#include <utility>

#include "absl/synchronization/blocking_counter.h"
#include "absl/time/clock.h"
#include "baton/v1/worker.grpc.pb.h"
#include "common/grpc.h"
#include "common/status.h"
#include "router/clock.h"
#include "router/field_error.h"

namespace baton::router {
namespace {

// How often broken watches are reopened and failed links looked at.
constexpr absl::Duration kTick = absl::Milliseconds(100);
constexpr absl::Duration kCacheRetry = absl::Seconds(1);
constexpr double kLongestRetryHint = 30;
// A cancelled call ends at once; this is only a net for bugs.
constexpr absl::Duration kCancelTimeout = absl::Seconds(30);

void SetTimeout(grpc::ClientContext& context, absl::Duration timeout) {
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
}

}  // namespace

// An RPC under way. It owns itself until it is done.
struct Registry::Call {
  virtual ~Call() = default;

  grpc::ClientContext context;
  std::shared_ptr<Call> self;
};

// A worker's stream of WorkerStatus or of CacheEvents.
template <typename Message>
class Registry::Watch final : public Call,
                              public grpc::ClientReadReactor<Message> {
 public:
  Watch(Registry& registry, Peer peer)
      : registry_(registry),
        peer_(std::move(peer)),
        stub_(v1::Worker::NewStub(peer_.channel)) {}

  void Start() {
    if constexpr (kIsStatus) {
      stub_->async()->WatchStatus(&context, &request_, this);
    } else {
      stub_->async()->WatchCache(&context, &request_, this);
    }
    this->StartRead(&message_);
    this->StartCall();
  }

  void OnReadDone(bool ok) override {
    if (!ok) return;
    registry_.OnMessage(peer_, message_);
    this->StartRead(&message_);
  }

  void OnDone(const grpc::Status& result) override {
    if (kIsStatus) {
      registry_.OnStatusEnd(peer_, FromGrpc(result));
    } else {
      registry_.OnCacheEnd(peer_);
    }
    self.reset();
  }

 private:
  static constexpr bool kIsStatus = std::is_same_v<Message, v1::WorkerStatus>;

  Registry& registry_;
  const Peer peer_;
  const std::unique_ptr<v1::Worker::Stub> stub_;
  std::conditional_t<kIsStatus, v1::WatchWorkerStatusRequest,
                     v1::WatchCacheRequest>
      request_;
  Message message_;
};

Registry::Registry(RegistryOptions options, std::string tokenizer_fingerprint,
                   std::function<void(bool)> on_health)
    : options_(std::move(options)),
      on_health_(std::move(on_health)),
      fleet_(options_.workers, std::move(tokenizer_fingerprint)) {
  // Without the lock: the caller may hold one that `on_health` takes.
  for (const int index : fleet_.Shown()) Connect(index);
  maintainer_ = std::thread([this] { Maintain(); });
  if (options_.directory) {
    directory_watch_.emplace(options_.directory, options_.directory_interval,
                             std::bind_front(&Registry::OnListings, this));
  }
}

Registry::~Registry() {
  directory_watch_.reset();
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = wake_ = true;
  }
  maintainer_.join();
  for (const auto& call : calls_.Snapshot()) call->context.TryCancel();
  BATON_CHECK(calls_.AwaitEmpty(kCancelTimeout));
}

void Registry::Maintain() {
  while (true) {
    Actions actions;  // gRPC is never called with the lock held.
    {
      const absl::MutexLock lock(&mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(&wake_), kTick);
      wake_ = false;
      if (stopping_) return;
      const absl::Time now = SteadyNow();
      actions = std::exchange(later_, {});
      PlanDepartures(now, actions);
      PlanWatches(now, actions);
      for (const LinkAttempt& attempt : fleet_.TakeDueLinks(now))
        PlanLink(attempt, actions);
    }
    for (const auto& action : actions) action();
    std::erase_if(retired_,
                  [](const auto& channel) { return channel.use_count() == 1; });
  }
}

void Registry::Connect(int index) {
  if (index >= std::ssize(contacts_)) contacts_.resize(index + 1);
  contacts_[index] = {.channel = OpenChannel(fleet_.address(index))};
}

bool Registry::HasDeparted(const Peer& peer) const {
  return contacts_[peer.index].channel != peer.channel;
}

void Registry::OnListings(const std::vector<Listing>& listings) {
  const absl::MutexLock lock(&mutex_);
  for (const Listing& listing : listings) {
    for (const int index : fleet_.OnListing(listing, SteadyNow())) {
      Connect(index);
      wake_ = true;
    }
  }
  PublishHealth();
}

void Registry::PlanDepartures(absl::Time now, Actions& actions) {
  for (const int index : fleet_.TakeDeparted(now)) {
    Contact contact = std::exchange(contacts_[index], {});
    retired_.push_back(std::move(contact.channel));
    for (const auto& watch : {contact.status.call, contact.cache.call}) {
      if (const auto call = watch.lock())
        actions.emplace_back([call] { call->context.TryCancel(); });
    }
  }
}

template <typename Message>
std::shared_ptr<Registry::Call> Registry::PlanWatch(int index,
                                                    Actions& actions) {
  const auto watch = std::static_pointer_cast<Watch<Message>>(
      calls_.Add(std::make_unique<Watch<Message>>(
          *this, Peer{index, contacts_[index].channel})));
  watch->self = watch;
  actions.emplace_back([watch] { watch->Start(); });
  return watch;
}

void Registry::PlanWatches(absl::Time now, Actions& actions) {
  for (int index = 0; index < std::ssize(contacts_); ++index) {
    auto& [channel, watching, cache] = contacts_[index];
    if (!channel) continue;
    if (!cache.open && now >= cache.retry_at &&
        fleet_.placer().worker(index).usable) {
      cache = {.open = true,
               .call = PlanWatch<v1::CacheEvents>(index, actions)};
    }
    if (!watching.open) {
      watching = {.open = true,
                  .call = PlanWatch<v1::WorkerStatus>(index, actions),
                  .heard_at = now};
    } else if (now - watching.heard_at > options_.silence_timeout) {
      watching.silent = true;
      actions.emplace_back(
          [call = watching.call.lock()] { call->context.TryCancel(); });
    }
  }
}

void Registry::PlanLink(const LinkAttempt& attempt, Actions& actions) {
  struct LinkCall : Call {
    v1::LinkRequest request;
    v1::LinkResponse response;
  };
  const auto call = std::static_pointer_cast<LinkCall>(
      calls_.Add(std::make_unique<LinkCall>()));
  call->self = call;
  v1::PrefillPeer& peer = *call->request.mutable_prefill();
  peer.set_address(fleet_.address(attempt.prefill));
  peer.set_incarnation(attempt.prefill_incarnation);
  SetTimeout(call->context, options_.link_timeout);
  const auto done = [this, attempt, &link = *call](const grpc::Status& result) {
    const std::shared_ptr<Call> last_owner = std::move(link.self);
    absl::StatusOr<v1::LinkPath> path = link.response.path();
    if (!result.ok()) path = FromGrpc(result);
    const absl::MutexLock lock(&mutex_);
    if (stopping_) return;
    fleet_.OnLinkResult(attempt, path, SteadyNow());
    PublishHealth();
  };
  actions.emplace_back(
      [call, done, channel = contacts_[attempt.decode].channel] {
        v1::Decode::NewStub(channel)->async()->Link(
            &call->context, &call->request, &call->response, done);
      });
}

void Registry::OnMessage(const Peer& peer, const v1::WorkerStatus& status) {
  const absl::MutexLock lock(&mutex_);
  if (HasDeparted(peer)) return;
  contacts_[peer.index].status.heard_at = SteadyNow();
  // There may be links to make.
  if (status.state() != fleet_.status(peer.index).state()) wake_ = true;
  fleet_.OnStatus(peer.index, status, SteadyNow());
  PublishHealth();
}

void Registry::OnMessage(const Peer& peer, const v1::CacheEvents& events) {
  const absl::MutexLock lock(&mutex_);
  if (!HasDeparted(peer)) fleet_.placer().OnCache(peer.index, events);
}

// Events may have been lost, so the next stream starts from nothing.
void Registry::OnCacheEnd(const Peer& peer) {
  const absl::MutexLock lock(&mutex_);
  if (HasDeparted(peer)) return;
  fleet_.placer().ForgetCache(peer.index);
  contacts_[peer.index].cache = {.retry_at = SteadyNow() + kCacheRetry};
}

void Registry::OnStatusEnd(const Peer& peer, const absl::Status& result) {
  const absl::MutexLock lock(&mutex_);
  if (stopping_ || HasDeparted(peer)) return;
  std::string cause(result.ok() ? "it closed its status stream"
                                : MessageOf(result));
  if (std::exchange(contacts_[peer.index].status, {}).silent) {
    cause = "silent for " + absl::FormatDuration(options_.silence_timeout);
  } else if (absl::IsUnimplemented(result)) {
    cause = "what listens there is not a Baton worker";
  }
  fleet_.OnLost(peer.index, cause);
  PublishHealth();
}

void Registry::PublishHealth() {
  const bool healthy = fleet_.healthy();
  if (std::exchange(healthy_, healthy) != healthy) on_health_(healthy);
}

LoadTicket Registry::Ticket(void (Placer::*release)(const Placement&),
                            const Placement& placement) {
  return {this, [release, placement](Registry* registry) {
            const absl::MutexLock lock(&registry->mutex_);
            (registry->fleet_.placer().*release)(placement);
          }};
}

absl::StatusOr<Assignment> Registry::Assign(const Demand& demand,
                                            bool admitted) {
  Assignment assignment;  // Its tickets take the lock when they go.
  const absl::MutexLock lock(&mutex_);
  const std::optional<Placement> placement = fleet_.placer().Assign(demand);
  if (!placement && fleet_.Lacks({demand.feature.protocol_version})) {
    return WithPayload(
        Unavailable("{} needs a decode worker of protocol version {}, and the "
                    "usable ones are older: upgrade one",
                    demand.feature.name, demand.feature.protocol_version),
        kReasonPayload, "workers_too_old");
  }
  if (!placement && !admitted && fleet_.Lacks(demand.feature)) {
    return InvalidArgument(
        "no worker takes an image of {} tokens: their checkpoint has no vision "
        "tower, or their limits are lower",
        demand.feature.image_tokens);
  }
  if (!placement) {
    return Unavailable("no decode worker is usable; `baton status` says why");
  }
  assignment.prompt_ticket = Ticket(&Placer::OnPromptDone, *placement);
  assignment.request_ticket = Ticket(&Placer::OnEnd, *placement);
  if (placement->overloaded && !admitted) {
    const double seconds =
        std::clamp(std::ceil(placement->seconds), 1.0, kLongestRetryHint);
    return WithPayload(
        ResourceExhausted(
            "every decode worker's queue is full (--max-waiting)"),
        kRetryAfterPayload, fmt::format("{:.0f}", seconds));
  }
  const v1::WorkerStatus& decode = fleet_.status(placement->decode);
  assignment.decode = placement->decode;
  assignment.decode_id = decode.id();
  assignment.incarnation = decode.incarnation();
  assignment.channel = contacts_[placement->decode].channel;
  assignment.model = decode.model();
  assignment.call.set_prefill_unavailable(placement->prefill_unavailable);
  if (const std::optional<int> prefill = placement->prefill) {
    v1::PrefillPeer& peer = *assignment.call.mutable_prefill();
    assignment.prefill_id = fleet_.status(*prefill).id();
    peer.set_address(fleet_.address(*prefill));
    peer.set_incarnation(fleet_.status(*prefill).incarnation());
  }
  return assignment;
}

bool Registry::HasDrained(int index, uint64_t incarnation) const {
  const absl::MutexLock lock(&mutex_);
  return fleet_.HasDrained(index, incarnation);
}

void Registry::Later(std::function<void()> task) {
  const absl::MutexLock lock(&mutex_);
  later_.push_back(std::move(task));
}

int Registry::page_size() const {
  const absl::MutexLock lock(&mutex_);
  return fleet_.placer().page_size();
}

int Registry::max_context() const {
  const absl::MutexLock lock(&mutex_);
  return fleet_.max_context();
}

Survey Registry::TakeSurvey() const {
  const absl::MutexLock lock(&mutex_);
  Survey survey{.report = fleet_.Describe(), .pairs = fleet_.Pairs()};
  for (const int index : fleet_.Shown())
    survey.channels.push_back(contacts_[index].channel);
  return survey;
}

v1::GetStatusResponse Registry::Describe() const {
  struct Question {
    Peer peer;
    grpc::ClientContext context;
    v1::WorkerStatus answer;
    grpc::Status result;
  };
  std::list<Question> questions;
  {
    const absl::MutexLock lock(&mutex_);
    for (const int index : fleet_.Shown()) {
      if (fleet_.connected(index))
        questions.emplace_back().peer = {index, contacts_[index].channel};
    }
  }
  const v1::GetWorkerStatusRequest request;
  absl::BlockingCounter unanswered(static_cast<int>(questions.size()));
  for (Question& question : questions) {
    SetTimeout(question.context, options_.status_timeout);
    v1::Worker::NewStub(question.peer.channel)
        ->async()
        ->GetStatus(&question.context, &request, &question.answer,
                    [&question, &unanswered](const grpc::Status& result) {
                      question.result = result;
                      unanswered.DecrementCount();
                    });
  }
  unanswered.Wait();

  // The answers are shown but not acted on: they could overtake the watches.
  const absl::MutexLock lock(&mutex_);
  v1::GetStatusResponse response = fleet_.Describe();
  const std::vector<int> shown = fleet_.Shown();
  for (const Question& question : questions) {
    const int index = question.peer.index;
    const auto place = std::ranges::find(shown, index);
    if (place == shown.end() || HasDeparted(question.peer) ||
        !fleet_.connected(index)) {
      continue;
    }
    auto& entry =
        *response.mutable_workers(static_cast<int>(place - shown.begin()));
    if (!question.result.ok()) {
      if (!entry.problem().empty()) continue;
      entry.set_problem("its figures are stale, because it did not answer: " +
                        question.result.error_message());
    } else if (question.answer.incarnation() == entry.status().incarnation()) {
      // The state stays the one that placement goes by.
      const v1::WorkerState state = entry.status().state();
      *entry.mutable_status() = question.answer;
      entry.mutable_status()->set_state(state);
    }
  }
  return response;
}

}  // namespace baton::router
