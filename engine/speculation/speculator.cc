#include "engine/speculation/speculator.h"

#include <algorithm>

#include "common/status.h"
#include "engine/step_limits.h"
#include "kernels/speculation_ops.h"

namespace baton {

Speculator::Speculator(const Plan& plan, const Drafter& drafter,
                       const kernels::Batch& batch,
                       const kernels::SampleArgs& sampling,
                       kernels::Device& device, DeviceArena& arena)
    : device_(device),
      drafter_(drafter),
      max_seqs_(plan.max_running),
      max_drafts_(plan.draft.tokens),
      max_length_(static_cast<int32_t>(plan.SlotsPerRequest())),
      batch_(batch),
      logits_(sampling.logits),
      inputs_(max_seqs_, device, arena),
      drafts_(arena.Array<kernels::SampleResult>(size_t{1} * max_seqs_ *
                                                 max_drafts_)),
      host_drafts_(arena.HostArray<kernels::SampleResult>(
          size_t{1} * max_seqs_ * max_drafts_)),
      verify_{.drafts = drafts_,
              .drafts_stride = max_seqs_,
              .row_starts = arena.Array<int32_t>(max_seqs_ + 1),
              .batch_rows = arena.Array<int32_t>(MaxSamples(plan)),
              .params = arena.Array<kernels::SampleParams>(MaxSamples(plan)),
              .results = sampling.results,
              .verdicts = arena.Array<kernels::Verdict>(max_seqs_)} {}

absl::Status Speculator::CaptureGraphs() {
  for (const int32_t seqs : GraphSizes(max_seqs_)) {
    for (int32_t number = 0; number < max_drafts_; ++number) {
      BATON_ASSIGN_OR_RETURN(std::unique_ptr<kernels::Graph> graph,
                             CaptureGraph(device_, [&] {
                               QueueDraft(seqs, max_length_, number);
                             }));
      graphs_[seqs].push_back(std::move(graph));
    }
  }
  return absl::OkStatus();
}

// The drafter samples as the request does, and so with the target's noise.
void Speculator::Draft(const Step& step, const Pace& pace) {
  if (pace.draft_rounds == 0) return;
  Step drafting;
  int32_t reach = 2;  // A draft layer's keys begin at position 1.
  for (const StepEntry& entry : step.entries) {
    if (!entry.drafts) continue;
    kernels::SampleParams sampling =
        entry.sampling.value_or(kernels::SampleParams{});
    sampling.top_logprobs = 0;
    drafting.entries.push_back({.seat = entry.seat,
                                .rows = 1,
                                .sampling = sampling,
                                .biases = entry.biases});
    reach = std::max(reach, entry.reach);
  }
  const auto graphs = graphs_.lower_bound(pace.draft_rows);
  const int32_t seqs =
      graphs == graphs_.end() ? pace.draft_rows : graphs->first;
  inputs_.Upload(drafting, seqs);
  for (int32_t number = 0; number < pace.draft_rounds; ++number) {
    // It has no pages for deeper drafts, and only serves other ranks' rows.
    if (number == step.drafts.depth) inputs_.Upload({}, seqs);
    if (graphs == graphs_.end()) {
      QueueDraft(seqs, reach, number);
    } else {
      graphs->second[number]->Launch();
    }
  }
}

void Speculator::DownloadDrafts(const Step& step) {
  if (step.drafts.depth == 0) return;
  device_.Download(drafts_, host_drafts_,
                   sizeof(*drafts_) * max_seqs_ * step.drafts.depth);
}

std::vector<std::vector<int32_t>> Speculator::DraftsOf(const Step& step) const {
  std::vector<std::vector<int32_t>> all;
  const kernels::SampleResult* row = host_drafts_;
  for (const StepEntry& entry : step.entries) {
    std::vector<int32_t>& tokens = all.emplace_back();
    if (!entry.drafts) continue;
    for (int32_t number = 0; number < step.drafts.depth; ++number) {
      const int32_t token = row[number * max_seqs_].token;
      if (token == kernels::kNoToken) break;
      tokens.push_back(token);
    }
    ++row;
  }
  return all;
}

void Speculator::QueueDraft(int32_t seqs, int32_t max_seq_length,
                            int32_t number) {
  const StepInputs::Arrays inputs = inputs_.ArraysFor(seqs);
  kernels::Batch batch = batch_;
  batch.num_seqs = batch.num_rows = seqs;
  batch.max_seq_rows = 1;
  batch.max_seq_length = max_seq_length;
  batch.seats = inputs.seats;
  batch.row_starts = inputs.row_starts;
  batch.look_ahead = number;
  batch.first_key = 1;
  device_.BeginStep(batch);
  drafter_.Propose(device_, batch,
                   {.logits = logits_.First(seqs),
                    .batch_rows = inputs.batch_rows,
                    .params = inputs.params,
                    .biases = inputs.biases,
                    .results = drafts_ + number * max_seqs_});
}

kernels::VerifyArgs Speculator::Widen(const StepInputs::Arrays& inputs,
                                      kernels::Batch& batch,
                                      kernels::SampleArgs& sampling) {
  kernels::VerifyArgs args = verify_;
  args.limits = inputs.limits;
  args.claims = inputs.claims;
  args.plain_row_starts = inputs.row_starts;
  args.plain_params = inputs.params;
  args.num_samples = sampling.logits.rows;
  batch.row_starts = args.row_starts;
  sampling.batch_rows = args.batch_rows;
  sampling.params = args.params;
  sampling.stores = false;
  device_.speculation().Widen(batch, args);
  return args;
}

void Speculator::Settle(const kernels::Batch& batch,
                        const kernels::VerifyArgs& args, kernels::Rows hidden) {
  device_.speculation().Accept(batch, args);
  drafter_.CatchUp(device_, batch, hidden);
}

}  // namespace baton
