#include "router/relay.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "baton/v1/worker.grpc.pb.h"
#include "common/grpc.h"
#include "common/log.h"
#include "common/log_scope.h"
#include "common/status.h"
#include "router/clock.h"
#include "router/field_error.h"

namespace baton::router {
namespace {

// What the client is told of a worker's stream that ended before the output.
absl::Status WorkerFailure(const std::string& worker,
                           const absl::Status& result) {
  const std::string context = fmt::format("decode worker {} failed", worker);
  switch (result.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kResourceExhausted:
      return result;
    case absl::StatusCode::kOk:
      return Internal("{}: its stream ended early", context);
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kDataLoss:
      return Annotate(result, context);
    default:
      // Codes such as CANCELLED would read as the client's own doing.
      return Unavailable("{}: {}", context, MessageOf(result));
  }
}

void AddImages(std::span<const PromptImage> images, v1::TokenRequest& request) {
  for (const PromptImage& image : images) {
    v1::PromptImage& added = *request.add_images();
    added.set_first_token(image.begin);
    added.set_tokens(image.end - image.begin);
    added.set_width(image.width);
    added.set_height(image.height);
    added.set_pixels(*image.pixels);
  }
}

}  // namespace

// The call to a decode worker. It owns itself, and its relay, until the call is
// done.
class Relay::Stream final : public grpc::ClientReadReactor<v1::DecodeEvent>,
                            public std::enable_shared_from_this<Stream> {
 public:
  Stream(std::shared_ptr<Relay> relay,
         const std::shared_ptr<grpc::Channel>& channel)
      : relay_(std::move(relay)), stub_(v1::Decode::NewStub(channel)) {}

  void Start(v1::DecodeRequest request) {
    self_ = shared_from_this();
    request_ = std::move(request);
    stub_->async()->Generate(&context_, &*request_, this);
    AddHold();  // A paused stream is resumed from outside its callbacks.
    Read();
    StartCall();
  }

  void Read() { StartRead(&event_); }
  // Allowed before Start too.
  void Cancel() { context_.TryCancel(); }

  void OnReadDone(bool ok) override {
    request_.reset();  // It has been sent, and its images are large.
    if (!ok) {
      RemoveHold();
    } else if (relay_->OnEvent(event_)) {
      Read();
    }
  }

  void OnDone(const grpc::Status& result) override {
    const std::shared_ptr<Stream> last_owner = std::move(self_);
    relay_->OnStreamEnd(FromGrpc(result));
  }

 private:
  // First, so that a shutdown that waits for it also waits for the rest.
  const std::shared_ptr<Relay> relay_;
  std::shared_ptr<Stream> self_;
  const std::unique_ptr<v1::Decode::Stub> stub_;
  grpc::ClientContext context_;
  std::optional<v1::DecodeRequest> request_;
  v1::DecodeEvent event_;
};

Relay::Relay(std::shared_ptr<Listener> listener, int choice, Demand demand,
             Registry& registry, Timeline& timeline)
    : listener_(std::move(listener)),
      choice_(choice),
      registry_(registry),
      timeline_(timeline),
      demand_(std::move(demand)),
      policy_(demand_.weights.has_value(), registry.failover_timeout()) {}

void Relay::Start() { Place(); }

void Relay::Place() {
  const absl::Status refusal = Open();
  if (refusal.ok()) return;
  assignment_ = {};
  if (absl::Status end = policy_.OnNoWorker(refusal, SteadyNow()); !end.ok()) {
    // The loss of its worker does not explain why the others will not do.
    if (refusal.GetPayload(kReasonPayload) &&
        !absl::StrContains(end.message(), refusal.message())) {
      end = Unavailable("{}; {}", MessageOf(end), MessageOf(refusal));
    }
    return listener_->OnFailure(std::move(end));
  }
  timeline_.OnNoWorker(choice_, refusal);
  demand_.tried.clear();  // One of them may have restarted by then.
  registry_.Later([self = shared_from_this()] { self->Place(); });
}

absl::Status Relay::Open() {
  {
    const absl::MutexLock lock(&mutex_);
    if (cancelled_) return absl::OkStatus();
  }
  BATON_ASSIGN_OR_RETURN(assignment_,
                         registry_.Assign(demand_, policy_.admitted()));
  demand_.tried.push_back(assignment_.decode);
  if (!has_output_) {
    BATON_ASSIGN_OR_RETURN(request_,
                           listener_->Prepare(choice_, assignment_.model));
  }
  if (demand_.weights && assignment_.model.numerics() != demand_.numerics) {
    const LogScope scope(request_.id(), request_.traceparent());
    LogWarning("going on at {}, whose results agree only within rounding",
               assignment_.decode_id);
  }
  v1::DecodeRequest call = assignment_.call;
  *call.mutable_request() = request_;
  AddImages(listener_->images(), *call.mutable_request());
  if (demand_.open_ended) {
    call.mutable_request()->set_max_tokens(
        std::min(request_.max_tokens(),
                 assignment_.model.max_context() - request_.prompt_size()));
  }
  taken_ = false;
  timeline_.OnPlaced(choice_, assignment_.decode_id, assignment_.prefill_id,
                     request_.resumed_tokens());
  const auto stream =
      std::make_shared<Stream>(shared_from_this(), assignment_.channel);
  {
    const absl::MutexLock lock(&mutex_);
    if (cancelled_) return absl::OkStatus();
    stream_ = stream;
  }
  stream->Start(std::move(call));
  return absl::OkStatus();
}

bool Relay::OnEvent(const v1::DecodeEvent& event) {
  if (!std::exchange(taken_, true)) {
    const bool failover = policy_.OnTaken(SteadyNow());
    timeline_.OnAccepted(choice_, failover);
    if (failover) listener_->OnFailover();
  }
  finished_ = event.finish_reason() != v1::FINISH_REASON_UNSPECIFIED;
  if (event.tokens().empty() && !finished_) return true;

  if (output_.empty())
    timeline_.OnFirstToken(choice_, event.cached_tokens(), event.times());
  assignment_.prompt_ticket.reset();
  // The other choices are placed at the first event, by this one's pages.
  if (finished_ && has_output_) assignment_.request_ticket.reset();
  has_output_ = true;
  if (!demand_.weights) {
    demand_.weights = assignment_.model.weights_fingerprint();
    demand_.numerics = assignment_.model.numerics();
  }
  if (demand_.config.empty())
    demand_.config = assignment_.model.config_fingerprint();
  for (const v1::SampledToken& token : event.tokens())
    output_.push_back(token.id());
  return listener_->OnEvent(choice_, event);
}

void Relay::OnStreamEnd(const absl::Status& result) {
  assignment_.prompt_ticket.reset();
  assignment_.request_ticket.reset();
  {
    const absl::MutexLock lock(&mutex_);
    if (finished_ || cancelled_) return;
  }
  const absl::Status failure = WorkerFailure(assignment_.decode_id, result);
  if (absl::Status end = policy_.OnFailure(
          failure,
          registry_.HasDrained(assignment_.decode, assignment_.incarnation),
          SteadyNow());
      !end.ok()) {
    return listener_->OnFailure(std::move(end));
  }
  timeline_.OnLost(choice_, failure);
  if (taken_ || !policy_.admitted()) {
    const LogScope scope(request_.id(), request_.traceparent());
    LogInfo("placed again, because {}", MessageOf(failure));
  }
  if (!output_.empty()) {
    router::Resume(std::exchange(output_, {}), request_);
    demand_.prompt_tokens = request_.prompt_size();
    demand_.output_tokens = request_.max_tokens();
    demand_.feature =
        NewestFeature(!request_.grammar().empty(), request_.prompt_logprobs(),
                      listener_->images());
  }
  Place();
}

void Relay::Resume() {
  std::shared_ptr<Stream> stream;
  {
    const absl::MutexLock lock(&mutex_);
    stream = stream_.lock();
  }
  if (stream) stream->Read();
}

void Relay::Cancel() {
  std::shared_ptr<Stream> stream;
  {
    const absl::MutexLock lock(&mutex_);
    cancelled_ = true;
    stream = stream_.lock();
  }
  if (stream) stream->Cancel();
}

}  // namespace baton::router
