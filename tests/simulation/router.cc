#include "tests/simulation/router.h"

#include <string>
#include <utility>

#include "common/status.h"

namespace baton::simulation {
namespace {

constexpr Duration kTick = 100ms;
constexpr Duration kSilenceTimeout = 5s;
constexpr Duration kLinkTimeout = 30s;
constexpr absl::Duration kFailoverTimeout = absl::Seconds(20);

std::vector<router::WorkerAddress> Addresses(const Deployment& deployment) {
  std::vector<router::WorkerAddress> addresses;
  for (int node = 0; node < deployment.workers(); ++node) {
    addresses.push_back({std::to_string(node), deployment.IsPrefill(node)
                                                   ? v1::WORKER_ROLE_PREFILL
                                                   : v1::WORKER_ROLE_DECODE});
  }
  return addresses;
}

}  // namespace

Router::Router(Context& context, Network& network)
    : context_(context),
      network_(network),
      node_(context.deployment.router()),
      process_(context.clock),
      thread_(process_),
      fleet_(Addresses(context.deployment), /*tokenizer_fingerprint=*/""),
      watches_(context.deployment.workers()) {
  thread_.Every(kTick, [this] { Maintain(); });
}

absl::Time Router::Now() const {
  return absl::UnixEpoch() + absl::FromChrono(context_.clock.now());
}

v1::PrefillPeer Router::PeerAt(int node) const {
  v1::PrefillPeer peer;
  peer.set_address(std::to_string(node));
  peer.set_incarnation(fleet_.status(node).incarnation());
  return peer;
}

void Router::Maintain() {
  const Time now = context_.clock.now();
  for (int node = 0; node < std::ssize(watches_); ++node) {
    Watch& watch = watches_[node];
    if (!watch.stream) {
      watch.heard_at = now;
      watch.stream.emplace(network_.Call({Method::kWatchStatus, node_, node}));
      watch.stream->OnNews(thread_.Bind([this, node] { ReadStatus(node); }));
      watch.stream->Write(v1::WorkerStatus());  // Stands for the request.
    } else if (now - watch.heard_at > kSilenceTimeout) {
      context_.Note(node, "the router found it silent");
      watch.stream->Cancel();
    }
  }
  for (LinkCall& call : link_calls_) {
    if (now > call.deadline) call.stream.Cancel();
  }
  for (const router::LinkAttempt& attempt : fleet_.TakeDueLinks(Now())) {
    StartLink(attempt);
  }
}

void Router::ReadStatus(int node) {
  Watch& watch = watches_[node];
  if (!watch.stream) return;
  while (const auto status = watch.stream->Read<v1::WorkerStatus>()) {
    watch.heard_at = context_.clock.now();
    fleet_.OnStatus(node, *status, Now());
  }
  if (!watch.stream->end()) return;
  fleet_.OnLost(node, std::string(MessageOf(*watch.stream->end())));
  watch.stream.reset();
}

void Router::StartLink(const router::LinkAttempt& attempt) {
  link_calls_.push_back({attempt,
                         network_.Call({Method::kLink, node_, attempt.decode}),
                         context_.clock.now() + kLinkTimeout});
  Stream& stream = link_calls_.back().stream;
  stream.OnNews(thread_.Bind([this] { CollectLinks(); }));
  v1::LinkRequest request;
  *request.mutable_prefill() = PeerAt(attempt.prefill);
  stream.Write(std::move(request));
}

void Router::CollectLinks() {
  link_calls_.remove_if([this](const LinkCall& call) {
    const std::optional<absl::Status>& result = call.stream.end();
    if (!result) return false;
    context_.Note(call.attempt.decode, result->ok() ? "linked" : "cannot link");
    absl::StatusOr<v1::LinkPath> path = v1::LinkPath();
    if (!result->ok()) path = *result;
    fleet_.OnLinkResult(call.attempt, path, Now());
    return true;
  });
}

int64_t Router::Generate(v1::TokenRequest request, Listener listener) {
  const std::vector prompt(request.prompt().begin(), request.prompt().end());
  generations_.emplace(
      ++last_number_,
      Generation{.request = std::move(request),
                 .listener = std::move(listener),
                 .policy = {/*admitted=*/false, kFailoverTimeout},
                 .demand = {.pages = router::PagesOf(
                                "", prompt,
                                context_.deployment.decode.layout.page_size)}});
  Place(last_number_);
  return last_number_;
}

void Router::Place(int64_t number) {
  const auto found = generations_.find(number);
  if (found == generations_.end()) return;
  Generation& generation = found->second;
  router::Demand& demand = generation.demand;
  demand.prompt_tokens = generation.request.prompt_size();
  demand.output_tokens = generation.request.max_tokens();
  const std::optional<router::Placement> placement =
      fleet_.placer().Assign(demand);
  if (!placement) {
    const absl::Status end = generation.policy.OnNoWorker(
        Unavailable("no decode worker is usable"), Now());
    if (!end.ok()) return End(number, end);
    demand.tried.clear();
    return context_.clock.After(kTick, [this, number] { Place(number); });
  }
  demand.tried.push_back(placement->decode);
  generation.visited.push_back(placement->decode);
  generation.prompt_placement = generation.placement = placement;
  generation.taken = false;

  v1::DecodeRequest call;
  *call.mutable_request() = generation.request;
  call.set_prefill_unavailable(placement->prefill_unavailable);
  if (placement->prefill) *call.mutable_prefill() = PeerAt(*placement->prefill);
  Stream& stream = generation.stream.emplace(
      network_.Call({Method::kGenerate, node_, placement->decode}));
  stream.OnNews(thread_.Bind([this, number] { ReadEvents(number); }));
  stream.Write(std::move(call));
}

void Router::ReadEvents(int64_t number) {
  const auto found = generations_.find(number);
  if (found == generations_.end()) return;
  Generation& generation = found->second;
  if (!generation.stream) return;
  while (const auto event = generation.stream->Read<v1::DecodeEvent>()) {
    if (!std::exchange(generation.taken, true) &&
        generation.policy.OnTaken(Now())) {
      context_.Note(generation.visited.back(), "resumed in mid-stream");
    }
    ReleasePrompt(generation);
    for (const v1::SampledToken& token : event->tokens()) {
      const int32_t id = token.id();
      router::Resume({&id, 1}, generation.request);
      generation.listener.on_token(id);
    }
    if (event->finish_reason() != v1::FINISH_REASON_UNSPECIFIED) {
      return End(number, absl::OkStatus());
    }
  }
  if (!generation.stream->end()) return;
  const absl::Status status = *generation.stream->end();
  context_.Require(!status.ok(), "a stream ended before its last token");
  generation.stream.reset();
  Release(generation);
  const absl::Status end = generation.policy.OnFailure(
      Unavailable("{}", MessageOf(status)), /*drained=*/false, Now());
  if (!end.ok()) return End(number, end);
  context_.Note(generation.visited.back(), "placed again");
  Place(number);
}

void Router::Cancel(int64_t number) {
  const auto found = generations_.find(number);
  if (found == generations_.end()) return;
  found->second.listener.on_end = nullptr;
  End(number, Cancelled("the client has gone"));
}

void Router::ReleasePrompt(Generation& generation) {
  if (const auto placement = std::exchange(generation.prompt_placement, {}))
    fleet_.placer().OnPromptDone(*placement);
}

void Router::Release(Generation& generation) {
  ReleasePrompt(generation);
  if (const auto placement = std::exchange(generation.placement, {}))
    fleet_.placer().OnEnd(*placement);
}

void Router::End(int64_t number, const absl::Status& status) {
  Generation generation = std::move(generations_.extract(number).mapped());
  Release(generation);
  if (generation.listener.on_end)
    generation.listener.on_end(status, generation.visited);
}

}  // namespace baton::simulation
