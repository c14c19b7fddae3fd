#include "engine/step_runner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/status.h"
#include "engine/step_limits.h"

namespace baton {
namespace {

using kernels::SampleResult;

// Less than this is not worth announcing before its step ends.
constexpr int64_t kLeastStreamedBytes = 4 << 20;

}  // namespace

// Each group is half of what is left: few notices, and only an eighth of the
// pages' bytes still to move when the step ends.
std::vector<StepRunner::LayerGroup> StepRunner::GroupLayers(const Plan& plan) {
  std::vector<LayerGroup> groups;
  int32_t first = 0;
  for (const int32_t share : {2, 4, 8}) {
    const int32_t end = plan.config.layers - plan.config.layers / share;
    if (end == plan.config.layers) break;
    groups.push_back({{first, end - first}, plan.layout.BytesBefore(end)});
    first = end;
  }
  groups.push_back({{first, plan.config.layers - first}});
  return groups;
}

StepRunner::StepRunner(const Plan& plan, kernels::Device& device,
                       const Decoder& decoder, const Drafter* drafter,
                       DeviceArena& arena, ImageFeeder* images)
    : device_(device),
      decoder_(decoder),
      images_(images),
      max_seqs_(plan.max_running),
      max_drafts_(plan.draft.tokens),
      bytes_per_token_(plan.layout.bytes_per_token() * plan.layout.tables()),
      layer_groups_(GroupLayers(plan)),
      prompt_graph_sizes_(PromptGraphSizes(plan)),
      table_(plan, arena),
      mask_ranges_(arena.Array<kernels::MaskRange>(max_seqs_)),
      mask_bits_(arena.Array<uint32_t>(MaskWordsOf(plan))),
      inputs_(max_seqs_, device, arena) {
  const StepLimits limits = LimitsOf(plan);
  batch_ = {.table = table_.get(),
            .row_seats = arena.Array<int32_t>(limits.rows),
            .row_positions = arena.Array<int32_t>(limits.rows)};
  sampling_ = {.logits = arena.Rows(kernels::DType::kFloat32, limits.logit_rows,
                                    plan.config.vocab_size),
               .results = arena.Array<SampleResult>(MaxSamples(plan))};
  last_hidden_ =
      arena.Rows(plan.dtype, limits.logit_rows, plan.config.hidden_size);
  scorer_.emplace(plan.PromptRows(), sampling_.logits, device, arena);
  if (drafter != nullptr) {
    speculator_.emplace(plan, *drafter, batch_, sampling_, device, arena);
    states_ = drafter->states();
  }
  for (Share& share : shares_) {
    share.results = arena.HostArray<SampleResult>(MaxSamples(plan));
    share.verdicts = arena.HostArray<kernels::Verdict>(max_seqs_);
    share.scores = arena.HostArray<SampleResult>(plan.PromptRows());
    if (draft_state_bytes() == 0) continue;
    share.states = arena.HostArray<char>(max_seqs_ * draft_state_bytes());
  }
}

StepRunner::Shape StepRunner::GraphShape(int32_t rows,
                                         int32_t max_seq_rows) const {
  return {.seqs = std::min(rows, max_seqs_),
          .rows = rows,
          .samples = std::min(rows, max_seqs_ * (1 + max_drafts_)),
          .max_seq_rows = std::min(rows, max_seq_rows),
          .max_seq_length = static_cast<int32_t>(batch_.table.tokens_stride)};
}

absl::Status StepRunner::CaptureGraphs() {
  BATON_RETURN_IF_ERROR(CaptureSteps(/*drafts=*/0));
  for (const int32_t rows : prompt_graph_sizes_) {
    BATON_RETURN_IF_ERROR(CapturePrompts(rows));
  }
  if (!speculator_) return absl::OkStatus();
  BATON_RETURN_IF_ERROR(CaptureSteps(max_drafts_));
  return speculator_->CaptureGraphs();
}

absl::Status StepRunner::CaptureSteps(int32_t drafts) {
  for (const int32_t rows : GraphSizes(max_seqs_ * (1 + drafts))) {
    BATON_ASSIGN_OR_RETURN(
        graphs_[drafts > 0 ? 1 : 0][rows], CaptureGraph(device_, [&] {
          Pass pass = BeginPass(batch_, GraphShape(rows, 1 + drafts));
          for (const LayerGroup& group : layer_groups_)
            QueueLayers(pass, group);
          pass.hidden = decoder_.Finish(device_, pass.batch);
          QueueHead(pass);
        }));
  }
  return absl::OkStatus();
}

absl::Status StepRunner::CapturePrompts(int32_t rows) {
  PromptGraph& graph = prompt_graphs_[rows];
  for (const LayerGroup& group : layer_groups_) {
    BATON_ASSIGN_OR_RETURN(
        graph.groups.emplace_back(), CaptureGraph(device_, [&] {
          if (group.layers.first == 0)
            graph.pass = BeginPass(batch_, GraphShape(rows, rows));
          QueueLayers(graph.pass, group);
        }));
  }
  return absl::OkStatus();
}

const StepRunner::PromptGraph* StepRunner::PromptGraphFor(
    const Pace& pace) const {
  if (!pace.has_prompts || pace.has_images) return nullptr;
  const auto found = prompt_graphs_.lower_bound(pace.rows);
  return found == prompt_graphs_.end() ? nullptr : &found->second;
}

StepRunner::Shape StepRunner::ShapeOf(const Step& step,
                                      const Pace& pace) const {
  Shape shape{.seqs = static_cast<int32_t>(step.entries.size()),
              .rows = pace.rows,
              .samples = step.drafts.budget,
              .max_seq_rows = 1 + step.drafts.depth,
              .max_seq_length = 1};
  for (const StepEntry& entry : step.entries) {
    shape.samples += entry.sampling ? 1 : 0;
    shape.max_seq_rows = std::max(shape.max_seq_rows, entry.rows);
    shape.max_seq_length = std::max(shape.max_seq_length, entry.reach);
  }
  // Padding rows get padding sequences, as in a graph.
  const auto rows_over = [&](int32_t each) {
    return (pace.rows - 1) / each + 1;
  };
  shape.seqs = std::clamp(rows_over(shape.max_seq_rows), shape.seqs, max_seqs_);
  shape.max_seq_rows = std::max(shape.max_seq_rows, rows_over(shape.seqs));
  return shape;
}

void StepRunner::Launch(const Step& step, const Pace& pace) {
  BATON_CHECK(has_room());
  ++steps_in_flight_;
  const Clock::time_point launched = Clock::now();
  const Shape shape = ShapeOf(step, pace);
  table_.Update(step);
  UploadDraftStates(step);
  const auto& graphs = graphs_[pace.verifies ? 1 : 0];
  const auto whole =
      pace.only_generates ? graphs.lower_bound(pace.rows) : graphs.end();
  const PromptGraph* graph = PromptGraphFor(pace);
  int32_t seqs = graph != nullptr ? graph->pass.batch.num_seqs : shape.seqs;
  if (whole != graphs.end()) seqs = std::min(whole->first, max_seqs_);
  inputs_.Upload(step, seqs);

  timer_.Begin();
  if (speculator_) speculator_->Draft(step, pace);
  if (whole != graphs.end()) {
    whole->second->Launch();
    return QueueResults(step, shape.samples, {}, launched);
  }
  const kernels::Batch batch = FeedImages(step);
  const bool masked = std::ranges::any_of(step.entries, &StepEntry::masked);
  const kernels::SampleArgs scoring = scorer_->Upload(step);
  if (masked) {
    if (speculator_) speculator_->DownloadDrafts(step);
    milestones_.push_back({device_.Record()});
    milestones_.back().progress.drafts_to_mask.emplace(step.entries.size());
  }
  Pass pass = graph != nullptr ? graph->pass : BeginPass(batch, shape);
  pass.sampling.logits.rows = shape.samples;
  pass.scoring = scoring;
  QueueAllLayers(step, pass, graph);
  FinishLayers(pass);
  if (masked) {
    unmasked_ = {step, pass, launched};
    return;
  }
  QueueHead(pass);
  QueueResults(step, shape.samples, scoring, launched);
}

void StepRunner::Sample(std::span<const kernels::MaskRange> ranges,
                        std::span<const uint32_t> bits) {
  BATON_CHECK(unmasked_.has_value());
  auto [step, pass, launched] = *std::exchange(unmasked_, std::nullopt);
  if (!bits.empty()) {
    device_.Upload(ranges.data(), mask_ranges_, ranges.size_bytes());
    device_.Upload(bits.data(), mask_bits_, bits.size_bytes());
    pass.sampling.masks = {mask_ranges_, mask_bits_};
  }
  QueueHead(pass);
  QueueResults(step, pass.sampling.logits.rows, pass.scoring, launched);
}

void StepRunner::QueueResults(const Step& step, int32_t samples,
                              const kernels::SampleArgs& scoring,
                              Clock::time_point launched) {
  timer_.End();
  const Share& share = shares_[next_share_];
  next_share_ = (next_share_ + 1) % kMaxStepsInFlight;
  StepResult result = Download(step, samples, share);
  result.scores = std::span(share.scores, scoring.logits.rows);
  if (!result.scores.empty())
    device_.Download(scoring.results, share.scores, result.scores.size_bytes());
  milestones_.push_back(
      {device_.Record(), {std::move(result)}, share, launched});
}

StepResult StepRunner::Download(const Step& step, int32_t samples,
                                const Share& share) {
  StepResult result;
  if (samples == 0) return result;
  const size_t state_bytes = draft_state_bytes();
  for (const StepEntry& entry : step.entries) {
    if (!entry.sampling) continue;
    Outcome outcome;
    if (entry.awaited && state_bytes > 0) {
      char* state = share.states + result.outcomes.size() * state_bytes;
      device_.Download(StateOf(entry.seat), state, state_bytes);
      outcome.draft_state = {state, state_bytes};
    }
    result.outcomes.push_back(outcome);
  }
  device_.Download(sampling_.results, share.results,
                   sizeof(SampleResult) * samples);
  if (speculator_) {
    device_.Download(speculator_->verdicts(), share.verdicts,
                     sizeof(kernels::Verdict) * result.outcomes.size());
  }
  return result;
}

absl::StatusOr<std::optional<StepRunner::Progress>> StepRunner::Collect(
    std::chrono::microseconds timeout) {
  using State = kernels::Event::State;
  const State state = milestones_.front().reached->Wait(timeout);
  if (state == State::kFailed) {
    return Internal("{} failed: {}", device_.info().name, device_.error());
  }
  if (state == State::kPending) return std::nullopt;
  Milestone milestone = std::move(milestones_.front());
  milestones_.pop_front();
  if (milestone.progress.drafts_to_mask && speculator_)
    milestone.progress.drafts_to_mask = speculator_->DraftsOf(unmasked_->step);
  if (std::optional<StepResult>& result = milestone.progress.result) {
    --steps_in_flight_;
    timer_.Finish();
    const Clock::time_point began = std::max(milestone.launched, last_finish_);
    last_finish_ = Clock::now();
    result->seconds =
        std::chrono::duration<double>(last_finish_ - began).count();
    int32_t sample = 0;
    for (Outcome& outcome : result->outcomes) {
      outcome.verdict = speculator_ ? milestone.share.verdicts[sample]
                                    : kernels::Verdict{.first_result = sample};
      outcome.tokens =
          std::span(milestone.share.results + outcome.verdict.first_result,
                    1 + outcome.verdict.accepted);
      ++sample;
    }
  }
  return std::move(milestone.progress);
}

void* StepRunner::StateOf(int32_t seat) const {
  return static_cast<std::byte*>(states_.data) +
         seat * states_.stride * SizeOf(states_.dtype);
}

void StepRunner::UploadDraftStates(const Step& step) {
  for (const StepEntry& entry : step.entries) {
    if (entry.draft_state.empty()) continue;
    BATON_CHECK(entry.draft_state.size() == draft_state_bytes());
    device_.Upload(entry.draft_state.data(), StateOf(entry.seat),
                   draft_state_bytes());
  }
}

kernels::Batch StepRunner::FeedImages(const Step& step) {
  std::vector<ImagePart> parts;
  for (const StepEntry& entry : step.entries) {
    for (const PromptImage& image : entry.images) {
      parts.push_back({&image, entry.seat, std::max(image.begin, entry.start),
                       std::min(image.end, entry.start + entry.rows)});
    }
  }
  kernels::Batch batch = batch_;
  if (!parts.empty()) images_->Feed(device_, parts, batch);
  return batch;
}

StepRunner::Pass StepRunner::BeginPass(kernels::Batch batch,
                                       const Shape& shape) {
  const StepInputs::Arrays inputs = inputs_.ArraysFor(shape.seqs);
  batch.num_seqs = shape.seqs;
  batch.num_rows = shape.rows;
  batch.max_seq_rows = shape.max_seq_rows;
  batch.max_seq_length = shape.max_seq_length;
  batch.seats = inputs.seats;
  batch.row_starts = inputs.row_starts;
  kernels::SampleArgs sampling = sampling_;
  sampling.logits.rows = shape.samples;
  sampling.batch_rows = inputs.batch_rows;
  sampling.params = inputs.params;
  sampling.biases = inputs.biases;
  kernels::VerifyArgs verify;
  if (speculator_) verify = speculator_->Widen(inputs, batch, sampling);

  device_.BeginStep(batch);
  return {.batch = batch, .sampling = sampling, .verify = verify};
}

void StepRunner::QueueLayers(const Pass& pass, const LayerGroup& group) {
  decoder_.RunLayers(device_, pass.batch, group.layers,
                     [&](int32_t layer, kernels::Rows input) {
                       if (speculator_)
                         speculator_->drafter().SeeLayer(device_, layer, input);
                     });
}

void StepRunner::QueueAllLayers(const Step& step, const Pass& pass,
                                const PromptGraph* graph) {
  int64_t awaited_bytes = 0;
  for (const StepEntry& entry : step.entries) {
    if (entry.awaited) awaited_bytes += entry.rows * bytes_per_token_;
  }
  for (size_t i = 0; i < layer_groups_.size(); ++i) {
    const LayerGroup& group = layer_groups_[i];
    if (graph != nullptr) {
      graph->groups[i]->Launch();
    } else {
      QueueLayers(pass, group);
    }
    if (awaited_bytes >= kLeastStreamedBytes && i + 1 < layer_groups_.size()) {
      milestones_.push_back(
          {device_.Record(), {.finished_bytes = group.finished_bytes}});
    }
  }
}

// A drafter, and scores, need the other rows too.
void StepRunner::FinishLayers(Pass& pass) {
  const int32_t samples = pass.sampling.logits.rows;
  pass.only_samples = decoder_.can_finish_rows() && !speculator_ &&
                      pass.scoring.logits.rows == 0 &&
                      samples < pass.batch.num_rows;
  pass.hidden = pass.only_samples
                    ? decoder_.FinishRows(device_, pass.batch,
                                          pass.sampling.batch_rows, samples)
                    : decoder_.Finish(device_, pass.batch);
}

void StepRunner::QueueHead(const Pass& pass) {
  QueueSampling(pass, pass.scoring);
  QueueSampling(pass, pass.sampling);
  if (speculator_) speculator_->Settle(pass.batch, pass.verify, pass.hidden);
}

// `all` may have more rows than its logits have room for.
void StepRunner::QueueSampling(const Pass& pass,
                               const kernels::SampleArgs& all) {
  for (int32_t first = 0; first < all.logits.rows; first += last_hidden_.rows) {
    kernels::SampleArgs slice = all;
    slice.logits.rows = std::min(last_hidden_.rows, all.logits.rows - first);
    slice.batch_rows += first;
    slice.params += first;
    slice.results += first;
    kernels::Rows last = pass.hidden;
    if (!pass.only_samples) {
      last = last_hidden_.First(slice.logits.rows);
      device_.GatherRows(pass.hidden, slice.batch_rows, last);
    }
    decoder_.Logits(device_, last, slice.logits);
    device_.Sample(pass.batch, slice);
  }
}

}  // namespace baton
