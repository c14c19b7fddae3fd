// Turns workers' counters into what a fleet is asked to do, and what that
// costs.
#ifndef BATON_CLI_SIZING_LOAD_METER_H_
#define BATON_CLI_SIZING_LOAD_METER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "cli/sizing/sample.h"

namespace baton::sizing {

// What was a `memory` of seconds ago counts 1/e as much as the present.
class FadingMean {
 public:
  explicit FadingMean(double memory) : memory_(memory) {}

  void Age(double seconds);
  void Add(double value, double weight);
  // `value` held for the last `seconds`.
  void Hold(double value, double seconds);
  double mean() const { return weight_ > 0 ? sum_ / weight_ : 0; }

 private:
  double memory_;
  double sum_ = 0;
  double weight_ = 0;
};

// Rates are for each second.
struct Load {
  double requests = 0;
  double requests_ahead = 0;  // When a worker that is started now is ready.

  struct Prefill {
    double seconds_per_request = 0;  // Those that skip prefill included.
    double seconds_per_prompt = 0;
    double lumpiness = 0;        // As PromptLoad's.
    double backlog_seconds = 0;  // Of all workers together.
  } prefill;

  struct Decode {
    double tokens = 0;
    double tokens_per_request = 0;
    double between_tokens = 0;
    // That time is about `base_seconds` + `seconds_per_request` * batch.
    double base_seconds = 0;
    double seconds_per_request = 0;
    double pools_per_request = 0;  // The share of a pool that one takes.
    // Of all workers. More of them would not help the requests that a late
    // prefill holds up, so those are left out.
    double importing = 0;  // Requests that wait for their prompts.
    // What all requests would fill, those in a queue included.
    double pools_wanted = 0;
    double seats_wanted = 0;
    int max_running = 0;
  } decode;
};

// Arrivals are counted over about `lead` seconds, and their trend is followed
// as far ahead. What a request costs varies far more than their number, so it
// is averaged for longer.
class LoadMeter {
 public:
  // A prompt is late after `first_token` seconds.
  LoadMeter(double lead, double first_token);

  // `now` never falls. A worker counts from its second sample on, so one that
  // has restarted, or was out of sight, brings no false burst.
  void Observe(double now, std::span<const Sample> workers);

  double seconds_observed() const { return seconds_observed_; }
  Load load() const;

 private:
  void ObserveCounters(double seconds, std::span<const Sample> workers);
  void ObserveSteps(const Sample::Counters& change);
  void ObserveGauges(double seconds, std::span<const Sample> workers);

  const double lead_;
  const double long_memory_;
  const double first_token_;
  std::optional<double> observed_at_;
  double seconds_observed_ = 0;
  std::map<uint64_t, Sample::Counters> previous_;  // By incarnation.

  FadingMean requests_{lead_};
  FadingMean smoothed_requests_{lead_};  // Of the above, to find its trend.
  FadingMean tokens_{lead_ / 4};
  FadingMean importing_{lead_ / 4};
  FadingMean pools_wanted_{lead_ / 4};
  FadingMean seats_wanted_{lead_ / 4};

  FadingMean long_requests_{long_memory_};
  FadingMean unserved_growth_{long_memory_};
  FadingMean unseated_growth_{long_memory_};
  FadingMean long_prompts_{long_memory_};
  FadingMean long_prompt_tokens_{long_memory_};
  FadingMean long_tokens_{long_memory_};
  FadingMean prompt_token_variance_{long_memory_};
  FadingMean seconds_per_prompt_token_{long_memory_};
  FadingMean pools_per_request_{long_memory_};
  // To fit a line to the time between tokens, by batch.
  FadingMean batch_{long_memory_};
  FadingMean batch_squared_{long_memory_};
  FadingMean step_{long_memory_};
  FadingMean batch_times_step_{long_memory_};
  std::optional<double> quickest_step_;

  double last_prompt_token_rate_ = 0;
  double last_seconds_ = 0;
  double last_unserved_ = 0;
  double last_unseated_ = 0;
  double prompt_tokens_queued_ = 0;
  int max_running_ = 0;
};

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_LOAD_METER_H_
