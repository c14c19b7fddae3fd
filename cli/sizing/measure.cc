// MeasureCosts.
#include <algorithm>
#include <future>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "baton/v1/admin.pb.h"
#include "baton/v1/inference.pb.h"
#include "cli/sizing/cost_sheet.h"
#include "common/status.h"

namespace baton::sizing {
namespace {

constexpr int kShortPrompt = 8;
constexpr int kOutputTokens = 64;
constexpr int kLeastLongPrompt = 64;
constexpr int kLongBatch = 8;
constexpr int kMostAtOnce = 256;
constexpr int kRepeats = 3;
constexpr double kRequestSeconds = 600;

// Counters, summed over the workers.
struct Totals {
  uint64_t incarnations = 0;  // It changes if the workers do.
  int64_t requests = 0;
  double busy = 0;
  double decode_busy = 0;
  double generating = 0;
};

Totals TotalsOf(const v1::GetStatusResponse& status) {
  Totals totals;
  for (const v1::GetStatusResponse::Worker& entry : status.workers()) {
    const v1::WorkerStatus& worker = entry.status();
    if (worker.state() != v1::WORKER_STATE_READY) continue;
    totals.incarnations += worker.incarnation();
    totals.busy += worker.busy_seconds();
    if (worker.role() != v1::WORKER_ROLE_DECODE) continue;
    totals.requests += worker.requests_received();
    totals.decode_busy += worker.busy_seconds();
    totals.generating += worker.generating_seconds();
  }
  return totals;
}

absl::Status NotIdle() {
  return FailedPrecondition(
      "the server has other requests, or its workers changed; measure one that "
      "is idle");
}

class Prober {
 public:
  Prober(const cli::RouterClient& admin, const cli::RouterClient& inference,
         int vocabulary)
      : admin_(admin), inference_(inference), vocabulary_(vocabulary) {}

  // The least of a few tries.
  absl::StatusOr<double> PromptSeconds(int tokens) {
    double least = std::numeric_limits<double>::infinity();
    for (int i = 0; i < kRepeats; ++i) {
      BATON_ASSIGN_OR_RETURN(const Totals used, Send(1, tokens, 1, random_()));
      least = std::min(least, used.busy);
    }
    return least;
  }

  struct Step {
    double batch;  // As it really was, on one worker.
    double seconds;
  };
  absl::StatusOr<Step> TimeSteps(int requests, int prompt_tokens) {
    // With their prompts cached, they start together.
    const uint32_t seed = random_();
    BATON_RETURN_IF_ERROR(Send(requests, prompt_tokens, 2, seed).status());
    BATON_ASSIGN_OR_RETURN(const Totals used,
                           Send(requests, prompt_tokens, kOutputTokens, seed));
    if (used.generating <= 0) {
      return FailedPrecondition(
          "the workers do not time their steps; they need this release");
    }
    return Step{std::max(1.0, used.generating / used.decode_busy),
                used.generating / (requests * (kOutputTokens - 1))};
  }

 private:
  // Sends them at once, and returns how the counters grew.
  absl::StatusOr<Totals> Send(int requests, int prompt_tokens,
                              int output_tokens, uint32_t seed) {
    std::minstd_rand tokens(seed);
    std::vector<v1::GenerateRequest> messages(requests);
    for (v1::GenerateRequest& request : messages) {
      for (int i = 0; i < prompt_tokens; ++i) {
        request.mutable_token_ids()->add_ids(
            static_cast<int32_t>(tokens() % vocabulary_));
      }
      request.set_max_tokens(output_tokens);
      request.set_ignore_eos(true);
      request.set_timeout_seconds(kRequestSeconds);
    }
    BATON_ASSIGN_OR_RETURN(const auto first, admin_.GetStatus());
    std::vector<std::future<absl::Status>> calls;
    for (const v1::GenerateRequest& request : messages) {
      calls.push_back(std::async(std::launch::async, [this, &request] {
        return inference_.Generate(request, [](const v1::GenerateResponse&) {
          return absl::OkStatus();
        });
      }));
    }
    absl::Status status;
    for (std::future<absl::Status>& call : calls) status.Update(call.get());
    BATON_RETURN_IF_ERROR(Annotate(status, "a request to be timed failed"));
    BATON_ASSIGN_OR_RETURN(const auto last, admin_.GetStatus());

    const Totals before = TotalsOf(first);
    const Totals after = TotalsOf(last);
    if (after.incarnations != before.incarnations ||
        after.requests - before.requests > requests) {
      return NotIdle();
    }
    return Totals{.busy = after.busy - before.busy,
                  .decode_busy = after.decode_busy - before.decode_busy,
                  .generating = after.generating - before.generating};
  }

  const cli::RouterClient& admin_;
  const cli::RouterClient& inference_;
  const int vocabulary_;
  std::random_device random_;  // No prompt may be cached from an earlier run.
};

}  // namespace

absl::StatusOr<CostSheet> MeasureCosts(const cli::RouterClient& admin,
                                       const cli::RouterClient& inference,
                                       const Plan& plan) {
  BATON_ASSIGN_OR_RETURN(const v1::GetStatusResponse status, admin.GetStatus());
  BATON_RETURN_IF_ERROR(inference.Ping());
  const v1::WorkerStatus* decode = nullptr;
  int decodes = 0;
  bool idle = true;
  for (const v1::GetStatusResponse::Worker& entry : status.workers()) {
    const v1::WorkerStatus& worker = entry.status();
    idle = idle && worker.requests() == 0;
    if (worker.role() == v1::WORKER_ROLE_DECODE &&
        worker.state() == v1::WORKER_STATE_READY && entry.problem().empty()) {
      decode = &worker;
      ++decodes;
    }
  }
  if (decode == nullptr)
    return Unavailable("the server has no ready decode worker to measure");
  if (decode->model().vocab_size() != plan.config.vocab_size ||
      decode->page_bytes() * plan.layout.page_size !=
          plan.layout.page_bytes * decode->page_size()) {
    return InvalidArgument(
        "the server's model or cache is not the one planned for; give its "
        "--model, --device, --dtype, --kv-dtype and --draft");
  }
  if (!idle) return NotIdle();
  const int length = std::min(decode->model().max_context() - kOutputTokens,
                              std::max(4 * plan.chunk_tokens, 1024));
  if (length < kLeastLongPrompt) {
    return FailedPrecondition("measuring needs a context of {} tokens or more",
                              kLeastLongPrompt + kOutputTokens);
  }
  CostSheet sheet{
      .source = fmt::format("measured for {} on {}", status.model(),
                            decode->device()),
      .measured_context = length,
      .chunk_tokens = plan.chunk_tokens,
      .pool_tokens = int64_t{decode->pages_total()} * decode->page_size()};
  Costs& costs = sheet.costs;
  Prober prober(admin, inference, plan.config.vocab_size);
  const auto at_once = [&](int batch, int prompt_tokens) {
    const int64_t fit = sheet.pool_tokens / 2 / (prompt_tokens + kOutputTokens);
    const int64_t each = std::min<int64_t>({batch, decode->max_running(), fit});
    return static_cast<int>(
        std::clamp<int64_t>(each * decodes, 1, kMostAtOnce));
  };

  // A prompt of n tokens takes per_row * n + per_row_and_key * n^2 / 2.
  const int rows = length / 4;
  BATON_ASSIGN_OR_RETURN(const double shorter, prober.PromptSeconds(rows));
  BATON_ASSIGN_OR_RETURN(const double longer, prober.PromptSeconds(length));
  costs.per_row_and_key =
      std::clamp(2 * (longer / length - shorter / rows) / (length - rows), 0.0,
                 1.9 * shorter / rows / rows);
  costs.by_rows[rows] = shorter - costs.per_row_and_key * rows * rows / 2;

  BATON_ASSIGN_OR_RETURN(const auto alone, prober.TimeSteps(1, kShortPrompt));
  costs.by_rows[1] = alone.seconds;
  double largest = 1;
  for (const int batch : {8, 32, 128}) {
    if (batch >= rows) break;
    BATON_ASSIGN_OR_RETURN(
        const auto step,
        prober.TimeSteps(at_once(batch, kShortPrompt), kShortPrompt));
    // Points that are close would only draw the noise.
    if (step.batch < 1.5 * largest || 1.5 * step.batch > rows) continue;
    largest = step.batch;
    costs.by_rows[step.batch] = step.seconds;
  }
  double floor = 0;
  for (auto& [size, seconds] : costs.by_rows)
    floor = seconds = std::max(floor, seconds);

  BATON_ASSIGN_OR_RETURN(const auto deep,
                         prober.TimeSteps(at_once(kLongBatch, length), length));
  costs.per_key_read = std::max(0.0, deep.seconds - costs.Rows(deep.batch)) /
                       (deep.batch * length);
  return sheet;
}

}  // namespace baton::sizing
