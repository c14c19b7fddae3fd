#include "cli/sizing/load_meter.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace baton::sizing {
namespace {

using Counters = Sample::Counters;

constexpr double kLongMemoryInLeads = 5;

constexpr double Counters::* kCounters[] = {
    &Counters::requests_received,      &Counters::prompt_tokens_received,
    &Counters::prompt_tokens_computed, &Counters::tokens_generated,
    &Counters::busy_seconds,           &Counters::generating_seconds};

double Ratio(double part, double whole) {
  return whole > 1e-9 ? part / whole : 0;
}

// Live requests, where one that generates counts as half served.
double Unserved(std::span<const Sample> workers) {
  double requests = 0;
  for (const Sample& worker : workers) {
    requests += worker.requests;
    if (worker.role == kDecode) requests += worker.requests_waiting;
  }
  return requests / 2;
}

// Requests that have yet to get a seat, and so have not reached prefill.
double Unseated(std::span<const Sample> workers) {
  double requests = 0;
  for (const Sample& worker : workers) {
    if (worker.role == kDecode) requests += worker.requests_waiting;
  }
  return requests;
}

}  // namespace

void FadingMean::Age(double seconds) {
  const double kept = std::exp(-seconds / memory_);
  sum_ *= kept;
  weight_ *= kept;
}

void FadingMean::Add(double value, double weight) {
  sum_ += value * weight;
  weight_ += weight;
}

void FadingMean::Hold(double value, double seconds) {
  Age(seconds);
  Add(value, -std::expm1(-seconds / memory_));
}

LoadMeter::LoadMeter(double lead, double first_token)
    : lead_(lead),
      long_memory_(kLongMemoryInLeads * lead),
      first_token_(first_token) {}

void LoadMeter::Observe(double now, std::span<const Sample> workers) {
  const double seconds = now - observed_at_.value_or(now);
  // Without a decode worker to compare, nothing is known of those seconds.
  if (seconds > 0 && std::ranges::any_of(workers, [&](const Sample& worker) {
        return worker.role == kDecode && previous_.contains(worker.incarnation);
      })) {
    ObserveCounters(seconds, workers);
    ObserveGauges(seconds, workers);
    seconds_observed_ += seconds;
  }
  observed_at_ = now;
  last_unserved_ = Unserved(workers);
  last_unseated_ = Unseated(workers);
  previous_.clear();
  for (const Sample& worker : workers)
    previous_[worker.incarnation] = worker.counters;
}

void LoadMeter::ObserveCounters(double seconds,
                                std::span<const Sample> workers) {
  for (FadingMean* mean : {&seconds_per_prompt_token_, &batch_, &batch_squared_,
                           &step_, &batch_times_step_}) {
    mean->Age(seconds);
  }
  ByRole<Counters> sums;
  for (const Sample& worker : workers) {
    const auto before = previous_.find(worker.incarnation);
    if (before == previous_.end()) continue;
    Counters change;
    for (const auto counter : kCounters) {
      change.*counter =
          std::max(0.0, worker.counters.*counter - before->second.*counter);
      sums[worker.role].*counter += change.*counter;
    }
    if (worker.role == kDecode) ObserveSteps(change);
  }

  // Every request reaches a decode worker first, however busy prefill is.
  requests_.Hold(sums.decode.requests_received / seconds, seconds);
  smoothed_requests_.Hold(requests_.mean(), seconds);
  long_requests_.Hold(sums.decode.requests_received / seconds, seconds);
  unserved_growth_.Hold((Unserved(workers) - last_unserved_) / seconds,
                        seconds);
  unseated_growth_.Hold((Unseated(workers) - last_unseated_) / seconds,
                        seconds);
  tokens_.Hold(sums.decode.tokens_generated / seconds, seconds);
  long_tokens_.Hold(sums.decode.tokens_generated / seconds, seconds);

  const Counters& prefill = sums.prefill;
  const double token_rate = prefill.prompt_tokens_received / seconds;
  long_prompts_.Hold(prefill.requests_received / seconds, seconds);
  long_prompt_tokens_.Hold(token_rate, seconds);
  seconds_per_prompt_token_.Add(
      Ratio(prefill.busy_seconds, prefill.prompt_tokens_computed),
      prefill.prompt_tokens_computed);
  // From one sample to the next, so that a lasting change counts only once.
  if (last_seconds_ > 0) {
    prompt_token_variance_.Hold(
        std::pow(token_rate - last_prompt_token_rate_, 2) /
            (1 / seconds + 1 / last_seconds_),
        seconds);
  }
  last_prompt_token_rate_ = token_rate;
  last_seconds_ = seconds;
}

void LoadMeter::ObserveSteps(const Counters& change) {
  if (change.tokens_generated <= 0 || change.busy_seconds <= 0) return;
  const double batch = change.generating_seconds / change.busy_seconds;
  const double step = change.generating_seconds / change.tokens_generated;
  quickest_step_ = std::min(step, quickest_step_.value_or(step));
  batch_.Add(batch, change.busy_seconds);
  batch_squared_.Add(batch * batch, change.busy_seconds);
  step_.Add(step, change.busy_seconds);
  batch_times_step_.Add(batch * step, change.busy_seconds);
}

void LoadMeter::ObserveGauges(double seconds, std::span<const Sample> workers) {
  double at_prefill = 0;
  double seated = 0;
  double live = 0;
  double pools = 0;
  prompt_tokens_queued_ = 0;
  for (const Sample& worker : workers) {
    if (worker.role == kPrefill) {
      at_prefill += worker.requests;
      prompt_tokens_queued_ += static_cast<double>(worker.prompt_tokens_queued);
      continue;
    }
    live += worker.requests;
    seated += worker.requests - worker.requests_waiting;
    pools += Ratio(worker.pages_pinned, worker.pages_total);
    if (worker.state == Sample::State::kReady)
      max_running_ = worker.max_running;
  }
  pools_per_request_.Age(seconds);
  pools_per_request_.Add(Ratio(pools, seated), seated * seconds);
  at_prefill = std::min(at_prefill, seated);
  const double importing =
      std::min(at_prefill, requests_.mean() * first_token_);
  const double wanted = live * (1 - Ratio(at_prefill - importing, seated));
  importing_.Hold(importing, seconds);
  pools_wanted_.Hold(wanted * Ratio(pools, seated), seconds);
  seats_wanted_.Hold(wanted, seconds);
}

Load LoadMeter::load() const {
  // A fading mean lags by its memory, and a mean of that by as much again.
  const double growth = requests_.mean() - smoothed_requests_.mean();
  Load load{.requests = std::max(0.0, requests_.mean() + growth)};
  load.requests_ahead = load.requests + std::max(0.0, growth);

  const double per_token = seconds_per_prompt_token_.mean();
  const double work = long_prompt_tokens_.mean() * per_token;
  const double per_prompt = Ratio(work, long_prompts_.mean());
  // Prompts come only from requests that have got a seat.
  const double arrived = long_requests_.mean();
  const double seated =
      std::clamp(arrived - unseated_growth_.mean(), arrived / 2, 2 * arrived);
  load.prefill = {
      .seconds_per_request = Ratio(work, seated),
      .seconds_per_prompt = per_prompt,
      .lumpiness =
          std::max(per_prompt, per_token * Ratio(prompt_token_variance_.mean(),
                                                 long_prompt_tokens_.mean())) /
          2,
      .backlog_seconds = prompt_tokens_queued_ * per_token};

  // While batches hardly vary, half of a step is taken to depend on them.
  const double batch = batch_.mean();
  const double step = step_.mean();
  const double average = Ratio(step, batch);
  const double doubt = 0.01 * batch * batch;
  const double fitted =
      Ratio(batch_times_step_.mean() - batch * step + doubt * average / 2,
            batch_squared_.mean() - batch * batch + doubt);
  // Slow steps also enlarge the batch, so the line starts too low. The quickest
  // step had some batch, and so is too high: by much, until many have been
  // seen.
  const double trust = std::min(1.0, seconds_observed_ / long_memory_) / 2;
  const double base = std::lerp(std::clamp(step - fitted * batch, 0.0, step),
                                quickest_step_.value_or(0), trust);
  // Tokens come only from requests that have had their turn.
  const double served =
      std::clamp(arrived - unserved_growth_.mean(), arrived / 2, 2 * arrived);
  load.decode = {.tokens = tokens_.mean(),
                 .tokens_per_request = Ratio(long_tokens_.mean(), served),
                 .between_tokens = step,
                 .base_seconds = base,
                 .seconds_per_request = Ratio(step - base, batch),
                 .pools_per_request = pools_per_request_.mean(),
                 .importing = importing_.mean(),
                 .pools_wanted = pools_wanted_.mean(),
                 .seats_wanted = seats_wanted_.mean(),
                 .max_running = max_running_};
  return load;
}

}  // namespace baton::sizing
