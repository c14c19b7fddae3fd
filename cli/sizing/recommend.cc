#include "cli/sizing/recommend.h"

#include <algorithm>
#include <cmath>

#include "common/status.h"

namespace baton::sizing {
namespace {

class Model {
 public:
  Model(const WorkerKind& worker, const Workload& workload,
        const Targets& targets)
      : worker_(worker),
        workload_(workload),
        targets_(targets),
        context_(workload.input_tokens + workload.output_tokens / 2.0),
        alone_(worker.costs.Prompt(workload.input_tokens, worker.chunk_tokens)),
        // Short prompts that queue share a step.
        work_(workload.input_tokens >= worker.chunk_tokens
                  ? alone_
                  : alone_ - worker.costs.Rows(workload.input_tokens) +
                        worker.costs.Rows(worker.chunk_tokens) *
                            workload.input_tokens / worker.chunk_tokens) {}

  double alone() const { return alone_; }
  double prompt_work() const { return workload_.rate * work_; }

  double Step(double batch) const {
    return worker_.costs.Rows(batch) +
           batch * worker_.costs.Attention(1, context_);
  }

  double CacheUsed(const DecodeState& state) const {
    return state.requests * context_ / static_cast<double>(worker_.pool_tokens);
  }

  bool PrefillSuffices(int workers) const {
    return PromptsKeepUp({prompt_work(), work_ / 2}, workers,
                         targets_.first_token - alone_);
  }

  // `prompt_share` of each worker's time goes to prompts.
  std::optional<DecodeState> Decode(int workers, double prompt_share) const {
    return BusyDecodeState(
        {.tokens_per_second = workload_.rate * (workload_.output_tokens - 1),
         .importing = workload_.rate * alone_,
         .step_seconds =
             [&](double batch) { return Step(batch) / (1 - prompt_share); }},
        workers);
  }

  // Null if nothing rules that state out.
  const char* Limit(const std::optional<DecodeState>& state) const {
    if (!state || (workload_.output_tokens > 1 &&
                   state->step_seconds > targets_.between_tokens)) {
      return "itl";
    }
    // One request always has room.
    if (state->requests < 2) return nullptr;
    if (CacheUsed(*state) > targets_.cache_limit) return "cache";
    return state->requests > worker_.max_running ? "seats" : nullptr;
  }

  bool CombinedSuffices(int workers) const {
    const double share = prompt_work() / workers;
    if (share >= 1) return false;
    const std::optional<DecodeState> state = Decode(workers, share);
    if (Limit(state) != nullptr) return false;

    // Each of a prompt's steps also serves the batch, and it waits for the one
    // that is under way.
    const double step = state->step_seconds * (1 - share);
    const double beside =
        (step - worker_.costs.Rows(1)) *
        std::ceil(static_cast<double>(workload_.input_tokens) /
                  worker_.chunk_tokens);
    const double patience = targets_.first_token - alone_ - beside - step;
    const double work = work_ + beside * std::min(1.0, work_ / alone_);
    if (patience < 0 ||
        !PromptsKeepUp({workload_.rate * work, work / 2}, workers, patience)) {
      return false;
    }

    // A request stands still for each prompt that comes to its worker.
    // Placement evens those out, and spares it all if other workers are idle.
    const int tokens = workload_.output_tokens - 1;
    const double allowed = tokens * targets_.between_tokens;
    const double stalls = std::ceil(workload_.rate / workers * allowed) + 1;
    const double lifetime = alone_ + tokens * Step(1);
    return tokens == 0 || tokens * step + stalls * work_ <= allowed ||
           PromptsKeepUp({workload_.rate * lifetime, lifetime}, workers, 0);
  }

 private:
  const WorkerKind& worker_;
  const Workload workload_;
  const Targets targets_;
  const double context_;  // A generating request's, on average.
  const double alone_;
  const double work_;  // That a prompt adds to a busy worker.
};

}  // namespace

absl::StatusOr<Recommendation> Recommend(const WorkerKind& worker,
                                         const Workload& workload,
                                         const Targets& targets) {
  if (workload.input_tokens + workload.output_tokens > worker.pool_tokens) {
    return InvalidArgument(
        "--input-tokens and --output-tokens make {} tokens, and a worker's "
        "cache holds {}",
        workload.input_tokens + workload.output_tokens, worker.pool_tokens);
  }
  const Model model(worker, workload, targets);
  if (model.alone() >= targets.first_token) {
    return InvalidArgument(
        "no number of workers meets --ttft {:g}: a prompt of {} tokens takes "
        "{:.3g} s alone",
        targets.first_token, workload.input_tokens, model.alone());
  }
  if (workload.output_tokens > 1 && model.Step(1) >= targets.between_tokens) {
    return InvalidArgument(
        "no number of workers meets --itl {:g}: a token takes {:.3g} s alone",
        targets.between_tokens, model.Step(1));
  }
  const std::optional<int> prefill =
      FewestWorkers([&](int count) { return model.PrefillSuffices(count); });
  const std::optional<int> decode = FewestWorkers([&](int count) {
    return model.Limit(model.Decode(count, 0)) == nullptr;
  });
  if (!prefill || !decode) {
    return InvalidArgument(
        "--rate {:g} would need more than {} {} workers at these targets",
        workload.rate, kMostWorkers, NameOf(prefill ? kDecode : kPrefill));
  }
  const DecodeState state = model.Decode(*decode, 0).value();
  return Recommendation{
      .split = {*prefill, *decode},
      .prompt_seconds = model.alone(),
      .prefill_busy = model.prompt_work() / *prefill,
      .between_tokens = state.step_seconds,
      .cache_used = model.CacheUsed(state),
      .decode_limit =
          *decode > 1 ? model.Limit(model.Decode(*decode - 1, 0)) : "",
      .combined = FewestWorkers(
          [&](int count) { return model.CombinedSuffices(count); })};
}

}  // namespace baton::sizing
