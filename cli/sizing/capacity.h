// The queueing model that `baton plan` and `baton autoscale` share. One feeds
// it step costs, and the other what a running fleet reports.
#ifndef BATON_CLI_SIZING_CAPACITY_H_
#define BATON_CLI_SIZING_CAPACITY_H_

#include <functional>
#include <optional>

namespace baton::sizing {

inline constexpr int kMostWorkers = 4096;

struct Targets {
  double first_token = 0;     // Seconds.
  double between_tokens = 0;  // Seconds, as a request's mean.
  double cache_limit = 0.9;   // Of a decode worker's pages, the share in use.
};

struct PromptLoad {
  double work = 0;  // Worker-seconds that arrive each second.
  // The variance of that work over twice its mean, in seconds: half a prompt's
  // time if all are alike and come at random, and more if they come in bursts.
  double lumpiness = 0;
};

// Whether few enough prompts would wait longer than `patience` seconds.
bool PromptsKeepUp(const PromptLoad& load, int workers, double patience);

struct TokenLoad {
  double tokens_per_second = 0;
  // Requests that hold a seat and pages while their prompts are computed.
  double importing = 0;
  std::function<double(double batch)> step_seconds;
};

// One decode worker at a busy moment, which few requests exceed.
struct DecodeState {
  double step_seconds = 0;
  double requests = 0;  // With those that are importing.
};

// Empty if so many workers would fall ever further behind.
std::optional<DecodeState> BusyDecodeState(const TokenLoad& load, int workers);

// The least count that is `enough`, given that more never do worse. Empty if
// kMostWorkers are not.
std::optional<int> FewestWorkers(const std::function<bool(int)>& enough);

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_CAPACITY_H_
