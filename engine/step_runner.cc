#include "engine/step_runner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/status.h"
#include "engine/step_limits.h"

namespace baton {
namespace {

using kernels::Patch;
using kernels::SampleResult;

constexpr size_t kPatchesAtOnce = 8192;

// Less than this is not worth announcing before its step ends.
constexpr int64_t kLeastStreamedBytes = 4 << 20;

// Each group is half of what is left: few notices, and only an eighth of the
// pages' bytes still to move when the step ends.
std::map<int32_t, int64_t> LayerGroups(const Plan& plan) {
  std::map<int32_t, int64_t> groups;
  for (const int32_t share : {2, 4, 8}) {
    const int32_t left = plan.config.layers / share;
    if (left == 0) break;
    const int32_t layers = plan.config.layers - left;
    groups[layers] = plan.layout.BytesBefore(layers);
  }
  return groups;
}

kernels::SequenceTable MakeTable(const Plan& plan, DeviceArena& arena) {
  const auto seats = static_cast<size_t>(plan.max_running);
  kernels::SequenceTable table{
      .tokens_stride = plan.SlotsPerRequest(),
      .pages_stride = plan.layout.PagesFor(plan.SlotsPerRequest())};
  table.tables_stride = plan.max_running * table.pages_stride;
  table.tokens = arena.Array<int32_t>(seats * table.tokens_stride);
  table.lengths = arena.Array<int32_t>(2 * seats + plan.layout.tables() *
                                                       table.tables_stride);
  if (table.lengths == nullptr) return table;
  table.floors = table.lengths + seats;
  table.pages = table.floors + seats;
  // Entries before a window may never be written, and still name a page.
  const std::vector<int32_t> zeros(plan.layout.window > 0 ? table.tables_stride
                                                          : 0);
  for (int32_t i = 1; i < plan.layout.tables(); ++i) {
    arena.device().Upload(zeros.data(), table.pages + i * table.tables_stride,
                          sizeof(int32_t) * zeros.size());
  }
  return table;
}

}  // namespace

StepRunner::StepRunner(const Plan& plan, kernels::Device& device,
                       const Decoder& decoder, const Drafter* drafter,
                       DeviceArena& arena, ImageFeeder* images)
    : device_(device),
      decoder_(decoder),
      images_(images),
      window_tables_(plan.layout.window_tables),
      max_seqs_(plan.max_running),
      max_drafts_(plan.draft.tokens),
      bytes_per_token_(plan.layout.bytes_per_token() * plan.layout.tables()),
      layer_groups_(LayerGroups(plan)),
      patches_(arena.Array<Patch>(kPatchesAtOnce)),
      mask_ranges_(arena.Array<kernels::MaskRange>(max_seqs_)),
      mask_bits_(arena.Array<uint32_t>(MaskWordsOf(plan))),
      inputs_(max_seqs_, device, arena) {
  const StepLimits limits = LimitsOf(plan);
  batch_ = {.table = MakeTable(plan, arena),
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

StepRunner::Shape StepRunner::GraphShape(int32_t rows, bool with_drafts) const {
  return {.seqs = std::min(rows, max_seqs_),
          .rows = rows,
          .samples = rows,
          .max_seq_rows = with_drafts ? std::min(rows, 1 + max_drafts_) : 1,
          .max_seq_length = static_cast<int32_t>(batch_.table.tokens_stride)};
}

absl::Status StepRunner::CaptureGraphs() {
  const auto capture = [&](bool with_drafts, int32_t most) -> absl::Status {
    for (const int32_t rows : GraphSizes(most)) {
      BATON_ASSIGN_OR_RETURN(
          graphs_[with_drafts ? 1 : 0][rows], CaptureGraph(device_, [&] {
            QueueHead(QueueLayers(batch_, GraphShape(rows, with_drafts)));
          }));
    }
    return absl::OkStatus();
  };
  BATON_RETURN_IF_ERROR(capture(/*with_drafts=*/false, max_seqs_));
  if (!speculator_) return absl::OkStatus();
  BATON_RETURN_IF_ERROR(
      capture(/*with_drafts=*/true, max_seqs_ * (1 + max_drafts_)));
  return speculator_->CaptureGraphs();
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
  int64_t awaited_bytes = 0;
  for (const StepEntry& entry : step.entries) {
    if (entry.awaited) awaited_bytes += entry.rows * bytes_per_token_;
  }

  UpdateTable(step);
  if (speculator_) speculator_->Draft(step, pace);
  const kernels::Batch batch = FeedImages(step);
  const bool masked = std::ranges::any_of(step.entries, &StepEntry::masked);
  const auto& graphs = graphs_[pace.verifies ? 1 : 0];
  if (const auto graph = graphs.lower_bound(pace.rows);
      graph != graphs.end() && pace.only_generates) {
    inputs_.Upload(step, GraphShape(graph->first, pace.verifies).seqs);
    graph->second->Launch();
    return QueueResults(step, shape.samples, {}, launched);
  }
  inputs_.Upload(step, shape.seqs);
  const kernels::SampleArgs scoring = scorer_->Upload(step);
  if (masked) {
    if (speculator_) speculator_->DownloadDrafts(step);
    milestones_.push_back({device_.Record()});
    milestones_.back().progress.drafts_to_mask.emplace(step.entries.size());
  }
  Pass pass = QueueLayers(batch, shape, awaited_bytes >= kLeastStreamedBytes);
  pass.scoring = scoring;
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

void StepRunner::UpdateTable(const Step& step) {
  const kernels::SequenceTable& table = batch_.table;
  std::vector<Patch> patches;
  for (const StepEntry& entry : step.entries) {
    if (!entry.tokens.empty()) {
      device_.Upload(entry.tokens.data(),
                     table.tokens + entry.seat * table.tokens_stride,
                     sizeof(int32_t) * entry.tokens.size());
      patches.push_back({entry.seat, entry.start});
      patches.push_back({max_seqs_ + entry.seat, entry.floor});
    }
    if (!entry.draft_state.empty()) {
      BATON_CHECK(entry.draft_state.size() == draft_state_bytes());
      device_.Upload(entry.draft_state.data(), StateOf(entry.seat),
                     draft_state_bytes());
    }
    const auto set = [&](int32_t number, int32_t index, int32_t page) {
      patches.push_back(
          {static_cast<int32_t>(table.pages - table.lengths +
                                number * table.tables_stride +
                                entry.seat * table.pages_stride + index),
           page});
    };
    for (int32_t i = 0; i < std::ssize(entry.new_pages); ++i) {
      set(0, entry.first_new_page + i, entry.new_pages[i]);
    }
    for (int32_t i = 0; i < std::ssize(entry.new_window_pages); ++i) {
      set(1 + i % window_tables_,
          entry.first_new_window_page + i / window_tables_,
          entry.new_window_pages[i]);
    }
  }
  for (size_t at = 0; at < patches.size(); at += kPatchesAtOnce) {
    const size_t count = std::min(kPatchesAtOnce, patches.size() - at);
    device_.Upload(&patches[at], patches_, sizeof(Patch) * count);
    device_.Scatter(patches_, static_cast<int32_t>(count), table.lengths);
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

StepRunner::Pass StepRunner::QueueLayers(kernels::Batch batch,
                                         const Shape& shape,
                                         bool by_layer_group) {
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
  const kernels::Rows hidden = decoder_.Forward(
      device_, batch, [&](int32_t layers, kernels::Rows input) {
        if (by_layer_group && layer_groups_.contains(layers)) {
          milestones_.push_back(
              {device_.Record(), {.finished_bytes = layer_groups_.at(layers)}});
        }
        if (speculator_)
          speculator_->drafter().SeeLayer(device_, layers, input);
      });
  return {batch, hidden, sampling, verify};
}

void StepRunner::QueueHead(const Pass& pass) {
  QueueSampling(pass.batch, pass.hidden, pass.scoring);
  QueueSampling(pass.batch, pass.hidden, pass.sampling);
  if (speculator_) speculator_->Settle(pass.batch, pass.verify, pass.hidden);
}

// `all` may have more rows than its logits have room for.
void StepRunner::QueueSampling(const kernels::Batch& batch,
                               kernels::Rows hidden,
                               const kernels::SampleArgs& all) {
  for (int32_t first = 0; first < all.logits.rows; first += last_hidden_.rows) {
    kernels::SampleArgs slice = all;
    slice.logits.rows = std::min(last_hidden_.rows, all.logits.rows - first);
    slice.batch_rows += first;
    slice.params += first;
    slice.results += first;
    const kernels::Rows last = last_hidden_.First(slice.logits.rows);
    device_.GatherRows(hidden, slice.batch_rows, last);
    decoder_.Logits(device_, last, slice.logits);
    device_.Sample(batch, slice);
  }
}

}  // namespace baton
