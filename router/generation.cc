#include "router/generation.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "common/log.h"
#include "common/log_scope.h"
#include "common/status.h"
#include "router/clock.h"
#include "router/field_error.h"
#include "router/request.h"

namespace baton::router {
namespace {

uint64_t RandomBits() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

// `baton trace` shows it, and a double must hold it exactly for a script to
// send the request again.
uint64_t RandomSeed() { return RandomBits() >> 11; }

}  // namespace

Generation::Generation(Caller caller, RequestMetrics& metrics,
                       TraceHistory& history)
    : id_(fmt::format("{:016x}{:016x}", RandomBits(), RandomBits())),
      arrived_at_(SteadyNow()),
      metrics_(metrics),
      history_(history),
      timeline_(std::make_shared<Timeline>(id_, caller)),
      caller_(std::move(caller)) {
  metrics_.OnArrival();
}

void Generation::Start(v1::GenerateRequest request, const ServedModel& model,
                       Registry& registry) {
  if (HasEnded()) return;
  if (absl::Status status = Open(std::move(request), model, registry);
      !status.ok()) {
    Cancel(std::move(status));
  }
}

absl::Status Generation::Open(v1::GenerateRequest request,
                              const ServedModel& model, Registry& registry) {
  BATON_RETURN_IF_ERROR(ValidateRequest(request));
  BATON_ASSIGN_OR_RETURN(text::ChatPrompt prompt, model.EncodePrompt(request));
  job_.prompt = std::move(prompt.ids);
  job_.reply = std::move(prompt.reply);
  job_.cache_salt = caller_.cache_salt + request.cache_salt();
  if (request.prompt_logprobs()) job_.written = job_.prompt;
  BATON_RETURN_IF_ERROR(LoadImages(request, model));
  DropImages(request);
  job_.seed = request.has_seed() ? request.seed() : RandomSeed();
  job_.demand = {
      .prompt_tokens = std::ssize(job_.prompt),
      .output_tokens =
          std::max({1, request.max_tokens(), request.min_tokens()}),
      .pages = PagesOf(job_.cache_salt, job_.prompt, registry.page_size(),
                       job_.images),
      .open_ended = !request.has_max_tokens(),
      .feature = NewestFeature(static_cast<bool>(job_.reply.grammar),
                               request.prompt_logprobs(), job_.images)};
  job_.request = std::move(request);
  job_.model = &model;
  job_.registry = &registry;
  {
    const absl::MutexLock lock(&mutex_);
    choices_.resize(std::max(1, job_.request.n()));
    timeline_->OnTokenized(static_cast<int>(job_.prompt.size()),
                           static_cast<int>(choices_.size()),
                           job_.request.priority(), job_.seed);
  }
  WatchDeadline(job_.request.timeout_seconds(), registry);
  // The others wait for its first token, and then find its pages cached.
  StartChoice(0, job_.demand);
  return absl::OkStatus();
}

absl::Status Generation::LoadImages(const v1::GenerateRequest& request,
                                    const ServedModel& model) {
  const absl::Time start = SteadyNow();
  const auto abandoned = [this] { return HasEnded(); };
  BATON_ASSIGN_OR_RETURN(std::vector<ImageFile> files,
                         model.OpenImages(request, job_.prompt, abandoned));
  if (files.empty()) return absl::OkStatus();
  BATON_ASSIGN_OR_RETURN(
      job_.images, model.images->Decode(std::move(files), job_.cache_salt,
                                        std::max(1, request.n()), abandoned));
  metrics_.OnImages(job_.images, absl::ToDoubleSeconds(SteadyNow() - start));
  return absl::OkStatus();
}

bool Generation::HasEnded() const {
  const absl::MutexLock lock(&mutex_);
  return outcome_.has_value();
}

void Generation::StartChoice(int index, Demand demand) {
  const auto relay = std::make_shared<Relay>(
      shared_from_this(), index, std::move(demand), *job_.registry, *timeline_);
  {
    const absl::MutexLock lock(&mutex_);
    if (outcome_) return;
    choices_[index].relay = relay;
  }
  relay->Start();
}

void Generation::WatchDeadline(double seconds, Registry& registry) {
  if (std::isnan(seconds) || seconds <= 0) return;
  if (absl::ToDoubleSeconds(SteadyNow() - arrived_at_) >= seconds) {
    Cancel(DeadlineExceeded(
        "the request did not finish within its timeout of {:g} s", seconds));
    return;
  }
  registry.Later([weak = weak_from_this(), seconds, &registry] {
    if (const auto self = weak.lock()) self->WatchDeadline(seconds, registry);
  });
}

absl::StatusOr<v1::TokenRequest> Generation::Prepare(
    int choice, const v1::ModelInfo& model) {
  const text::Tokenizer* tokenizer = job_.model->tokenizer.get();
  BATON_ASSIGN_OR_RETURN(
      v1::TokenRequest request,
      MakeTokenRequest(job_.request, job_.prompt, model,
                       tokenizer ? tokenizer->eos_token_id() : std::nullopt,
                       job_.seed, job_.images));
  request.set_id(ChoiceId(id_, choice));
  request.mutable_sampling()->set_seed(job_.seed + choice);
  request.set_cache_salt(job_.cache_salt);
  if (job_.reply.grammar) request.set_grammar(*job_.reply.grammar);
  request.set_traceparent(caller_.traceparent);
  if (choice == 0) timeline_->SetSampling(request.sampling());
  OutputBuilder output(job_.request, request, *job_.model, job_.reply,
                       job_.written);

  const absl::MutexLock lock(&mutex_);
  if (choice == 0) first_model_ = model;
  choices_[choice].output.emplace(std::move(output));
  if (job_.request.return_prompt_token_ids())
    *choices_[choice].unread.mutable_prompt_token_ids() = request.prompt();
  return request;
}

void Generation::Record(Choice& choice, const v1::DecodeEvent& event) {
  const absl::Time now = SteadyNow();
  if (!std::exchange(has_token_, true)) {
    metrics_.OnFirstToken(absl::ToDoubleSeconds(now - arrived_at_),
                          event.times());
    usage_.set_prompt_tokens(static_cast<int32_t>(job_.prompt.size()));
    usage_.set_cached_tokens(event.cached_tokens());
    *choice.unread.mutable_prompt_usage() = usage_;
  }
  if (const auto before = std::exchange(choice.last_token_at, now)) {
    const absl::Duration gap = now - *before;
    metrics_.OnTokens(absl::ToDoubleSeconds(gap), event.tokens_size());
    choice.longest_gap = std::max(choice.longest_gap, gap);
  }

  const int unread = choice.unread.token_ids_size();
  choice.output->Append(event, choice.unread);
  // The usage is the whole request's, and a failover does not change it.
  choice.unread.clear_usage();
  usage_.set_completion_tokens(usage_.completion_tokens() +
                               choice.unread.token_ids_size() - unread);
  choice.finished =
      choice.unread.finish_reason() != v1::FINISH_REASON_UNSPECIFIED;
}

bool Generation::OnEvent(int index, const v1::DecodeEvent& event) {
  bool read_on = true;
  std::shared_ptr<Relay> unwanted;
  int others = 0;
  Demand demand;
  {
    const absl::MutexLock lock(&mutex_);
    Choice& choice = choices_[index];
    // Read to the end, for the call to finish.
    if (outcome_ || choice.finished) return true;
    if (!has_token_ && choices_.size() > 1) {
      others = static_cast<int>(choices_.size()) - 1;
      demand = job_.demand;
      demand.weights = first_model_.weights_fingerprint();
      demand.config = first_model_.config_fingerprint();
      demand.numerics = first_model_.numerics();
    }
    if (choice.unread.token_ids().empty()) ready_.push_back(index);
    Record(choice, event);
    if (choice.finished) {
      timeline_->OnFinished(index, choice.unread.finish_reason(),
                            choice.longest_gap);
      if (event.finish_reason() == v1::FINISH_REASON_UNSPECIFIED) {
        unwanted = choice.relay.lock();  // The worker knows of no stop strings.
      }
      if (++finished_ == choices_.size()) End(absl::OkStatus());
    } else if (choice.unread.token_ids_size() >= kMaxUnreadTokens) {
      choice.paused = true;
      read_on = false;
    }
  }
  if (unwanted) unwanted->Cancel();
  for (int i = 1; i <= others; ++i) StartChoice(i, demand);
  Flush();
  return read_on;
}

void Generation::OnFailure(absl::Status failure) {
  if (absl::IsResourceExhausted(failure) &&
      !failure.GetPayload(kRetryAfterPayload)) {
    failure = WithPayload(std::move(failure), kRetryAfterPayload, "1");
  }
  // Other failures are the client's, and their messages may quote it.
  if (absl::IsInternal(failure) || absl::IsUnavailable(failure) ||
      absl::IsDataLoss(failure)) {
    const LogScope scope(id_, caller_.traceparent);
    LogWarning("{}", MessageOf(failure));
  }
  Cancel(std::move(failure));
}

void Generation::Next(Callback callback) {
  {
    const absl::MutexLock lock(&mutex_);
    BATON_CHECK(!callback_);
    callback_ = std::move(callback);
  }
  Flush();
}

bool Generation::Cancel(absl::Status cause) {
  BATON_CHECK(!cause.ok());
  std::vector<std::pair<std::shared_ptr<Relay>, bool>> relays;
  bool was_live = false;
  {
    const absl::MutexLock lock(&mutex_);
    was_live = !outcome_;
    if (was_live) End(std::move(cause));
    for (Choice& choice : choices_) {
      if (auto relay = choice.relay.lock())
        relays.emplace_back(std::move(relay),
                            std::exchange(choice.paused, false));
    }
  }
  for (const auto& [relay, paused] : relays) {
    relay->Cancel();
    if (paused) relay->Resume();
  }
  Flush();
  return was_live;
}

RequestView Generation::View(bool with_events) const {
  const absl::MutexLock lock(&mutex_);
  RequestView view = timeline_->View(with_events);
  view.trace.mutable_summary()->set_cached_tokens(usage_.cached_tokens());
  view.trace.mutable_summary()->set_output_tokens(usage_.completion_tokens());
  for (size_t i = 0; i < view.choices.size(); ++i)
    view.choices[i].paused = choices_[i].paused;
  return view;
}

void Generation::End(absl::Status outcome) {
  metrics_.OnEnd(outcome.code(), usage_);
  timeline_->OnEnd(outcome, usage_);
  history_.Add(id_, timeline_, timeline_->troubled());
  const LogScope scope(id_, caller_.traceparent);
  LogInfo("{}{}{}: {} prompt tokens ({} cached) and {} more, in {:.3f} s",
          absl::StatusCodeToString(outcome.code()),
          caller_.key_name.empty() ? "" : " for ", caller_.key_name,
          usage_.prompt_tokens(), usage_.cached_tokens(),
          usage_.completion_tokens(),
          absl::ToDoubleSeconds(SteadyNow() - arrived_at_));
  outcome_ = std::move(outcome);
  caller_.permit.reset();
}

void Generation::Flush() {
  Callback callback;
  absl::StatusOr<v1::GenerateResponse> result;
  std::shared_ptr<Relay> resumed;
  {
    const absl::MutexLock lock(&mutex_);
    // OpenAI's client needs the choices to begin in order.
    const auto next = std::ranges::find_if(
        ready_, [begun = begun_](int index) { return index <= begun; });
    if (!callback_ || (next == ready_.end() && !outcome_)) return;
    callback = std::exchange(callback_, nullptr);
    if (next == ready_.end()) {
      BATON_CHECK(!outcome_->ok());  // Next was called after the last response.
      result = *outcome_;
    } else {
      Choice& choice = choices_[*next];
      result = std::exchange(choice.unread, {});
      result->set_id(id_);
      result->set_choice(*next);
      begun_ = std::max(begun_, *next + 1);
      ready_.erase(next);
      if (ready_.empty() && outcome_ && outcome_->ok())
        *result->mutable_usage() = usage_;
      if (std::exchange(choice.paused, false)) resumed = choice.relay.lock();
    }
  }
  if (resumed) resumed->Resume();
  callback(std::move(result));
}

}  // namespace baton::router
