#include "router/generation.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "baton/v1/worker.grpc.pb.h"
#include "common/grpc.h"
#include "common/log.h"
#include "common/status.h"
#include "router/request.h"

namespace baton::router {
namespace {

uint64_t RandomBits() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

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

}  // namespace

// What it takes to place a request. One attempt at a time uses it.
struct Generation::Job {
  v1::GenerateRequest request;
  text::ChatPrompt prompt;
  Demand demand;
  const ServedModel* model;
  Registry* registry;
};

// The call to the decode worker. It owns itself, and its generation, until the
// call is done.
class Generation::Stream final
    : public grpc::ClientReadReactor<v1::DecodeEvent>,
      public std::enable_shared_from_this<Stream> {
 public:
  Stream(std::shared_ptr<Generation> generation, std::string worker,
         const std::shared_ptr<grpc::Channel>& channel)
      : generation_(std::move(generation)),
        worker_(std::move(worker)),
        stub_(v1::Decode::NewStub(channel)) {}

  void Start(v1::DecodeRequest request) {
    self_ = shared_from_this();
    request_ = std::move(request);
    stub_->async()->Generate(&context_, &request_, this);
    AddHold();  // A paused stream is resumed from outside its callbacks.
    Read();
    StartCall();
  }

  void Read() { StartRead(&event_); }
  // Allowed before Start too.
  void Cancel() { context_.TryCancel(); }

  void OnReadDone(bool ok) override {
    if (!ok) {
      RemoveHold();
    } else if (generation_->OnEvent(event_)) {
      Read();
    }
  }

  void OnDone(const grpc::Status& result) override {
    const std::shared_ptr<Stream> last_owner = std::move(self_);
    generation_->OnStreamEnd(WorkerFailure(worker_, FromGrpc(result)));
  }

 private:
  // First, so that a shutdown that waits for it also waits for the rest.
  const std::shared_ptr<Generation> generation_;
  const std::string worker_;
  std::shared_ptr<Stream> self_;
  const std::unique_ptr<v1::Decode::Stub> stub_;
  grpc::ClientContext context_;
  v1::DecodeRequest request_;
  v1::DecodeEvent event_;
};

Generation::Generation()
    : id_(fmt::format("{:016x}{:016x}", RandomBits(), RandomBits())) {}

void Generation::Start(v1::GenerateRequest request, const ServedModel& model,
                       Registry& registry) {
  {
    const absl::MutexLock lock(&mutex_);
    if (outcome_) return;
  }
  if (absl::Status status = Open(std::move(request), model, registry);
      !status.ok()) {
    Cancel(std::move(status));
  }
}

absl::Status Generation::Open(v1::GenerateRequest request,
                              const ServedModel& model, Registry& registry) {
  BATON_RETURN_IF_ERROR(ValidateRequest(request));
  BATON_ASSIGN_OR_RETURN(text::ChatPrompt prompt, model.EncodePrompt(request));
  Demand demand{.prompt_tokens = std::ssize(prompt.ids),
                .output_tokens =
                    std::max({1, request.max_tokens(), request.min_tokens()})};
  return Place(std::make_shared<Job>(Job{.request = std::move(request),
                                         .prompt = std::move(prompt),
                                         .demand = std::move(demand),
                                         .model = &model,
                                         .registry = &registry}));
}

absl::Status Generation::Place(const std::shared_ptr<Job>& job) {
  const v1::GenerateRequest& request = job->request;
  const text::Tokenizer* tokenizer = job->model->tokenizer.get();
  BATON_ASSIGN_OR_RETURN(Assignment assignment,
                         job->registry->Assign(job->demand));
  job->demand.tried.push_back(assignment.decode);
  // Defaults and limits are this worker's: another may have other weights.
  v1::TokenRequest& token_request = *assignment.call.mutable_request();
  BATON_ASSIGN_OR_RETURN(
      token_request,
      MakeTokenRequest(request, job->prompt.ids, assignment.model,
                       tokenizer ? tokenizer->eos_token_id() : std::nullopt,
                       RandomBits()));
  token_request.set_id(id_);
  OutputBuilder output(request, token_request, *job->model, job->prompt.reply);
  const auto stream = std::make_shared<Stream>(
      shared_from_this(), assignment.decode_id, assignment.channel);
  {
    const absl::MutexLock lock(&mutex_);
    if (outcome_) return absl::OkStatus();
    output_.emplace(std::move(output));
    if (request.return_prompt_token_ids()) {
      *unread_.mutable_prompt_token_ids() = token_request.prompt();
    }
    if (std::ssize(job->demand.tried) <= kMaxRetries) job_ = job;
    stream_ = stream;
    decode_load_ = std::move(assignment.decode_load);
    prefill_load_ = std::move(assignment.prefill_load);
  }
  stream->Start(std::move(assignment.call));
  return absl::OkStatus();
}

void Generation::OnStreamEnd(absl::Status failure) {
  std::shared_ptr<Job> job;
  {
    const absl::MutexLock lock(&mutex_);
    job = std::exchange(job_, nullptr);
    decode_load_.reset();
    prefill_load_.reset();
  }
  // If no other worker can take it, the first cause is the one that matters.
  if (job && absl::IsUnavailable(failure) && Place(job).ok()) {
    LogInfo("request {}: placed again, because {}", id_, MessageOf(failure));
    return;
  }
  Cancel(std::move(failure));
}

bool Generation::OnEvent(const v1::DecodeEvent& event) {
  bool read_on = true;
  std::shared_ptr<Stream> unwanted;
  {
    const absl::MutexLock lock(&mutex_);
    if (outcome_) return true;  // Read to the end, for the call to finish.
    if (!event.tokens().empty()) {
      job_.reset();
      prefill_load_.reset();
    }
    output_->Append(event, unread_);
    if (IsLast(unread_)) {
      End(absl::OkStatus());
      if (event.finish_reason() == v1::FINISH_REASON_UNSPECIFIED) {
        unwanted = stream_.lock();  // The worker knows of no stop strings.
      }
    } else if (unread_.token_ids_size() >= kMaxUnreadTokens) {
      paused_ = true;
      read_on = false;
    }
  }
  if (unwanted) unwanted->Cancel();
  Flush();
  return read_on;
}

void Generation::Next(Callback callback) {
  {
    const absl::MutexLock lock(&mutex_);
    BATON_CHECK(!callback_);
    callback_ = std::move(callback);
  }
  Flush();
}

void Generation::Cancel(absl::Status cause) {
  BATON_CHECK(!cause.ok());
  std::shared_ptr<Stream> stream;
  {
    const absl::MutexLock lock(&mutex_);
    stream = stream_.lock();
    if (!outcome_) {
      // Other failures are the client's, and their messages may quote it.
      if (stream && !absl::IsCancelled(cause) &&
          !absl::IsInvalidArgument(cause)) {
        LogWarning("request {}: {}", id_, MessageOf(cause));
      }
      End(std::move(cause));
    }
  }
  if (stream) stream->Cancel();
  Flush();
}

void Generation::End(absl::Status outcome) {
  outcome_ = std::move(outcome);
  job_.reset();
  decode_load_.reset();
  prefill_load_.reset();
}

void Generation::Flush() {
  Callback callback;
  absl::StatusOr<v1::GenerateResponse> result;
  std::shared_ptr<Stream> resumed;
  {
    const absl::MutexLock lock(&mutex_);
    if (callback_ && (!unread_.token_ids().empty() || IsLast(unread_))) {
      unread_.set_id(id_);
      result = std::exchange(unread_, {});
      callback = std::exchange(callback_, nullptr);
    } else if (callback_ && outcome_) {
      BATON_CHECK(!outcome_->ok());  // Next was called after the last response.
      result = *outcome_;
      callback = std::exchange(callback_, nullptr);
    }
    if (paused_ && (outcome_ || unread_.token_ids().empty())) {
      paused_ = false;
      resumed = stream_.lock();
    }
  }
  if (resumed) resumed->Read();
  if (callback) callback(std::move(result));
}

}  // namespace baton::router
