#include "engine/step_runner.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "common/status.h"
#include "engine/request.h"

namespace baton {
namespace {

using kernels::LogitBias;
using kernels::Patch;
using kernels::SampleParams;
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

// Doubles up to 16, then grows slowly enough that padding wastes little.
int32_t NextGraphSize(int32_t size) {
  return size < 16 ? 2 * size
                   : size + (size < 128   ? 16
                             : size < 256 ? 32
                                          : 128);
}

}  // namespace

// Byte offsets of the arrays that one upload carries. They depend on the shape
// alone, so that a graph finds them where it was recorded to.
struct StepRunner::InputLayout {
  explicit InputLayout(const Shape& shape)
      : seats(sizeof(SampleParams) * shape.samples),
        row_starts(seats + sizeof(int32_t) * shape.seqs),
        batch_rows(row_starts + sizeof(int32_t) * (shape.seqs + 1)),
        biases(batch_rows + sizeof(int32_t) * shape.samples) {}

  size_t BytesWith(size_t num_biases) const {
    return biases + sizeof(LogitBias) * num_biases;
  }

  size_t params = 0;
  size_t seats;
  size_t row_starts;
  size_t batch_rows;
  size_t biases;
};

StepRunner::StepRunner(const Plan& plan, kernels::Device& device,
                       const Decoder& decoder, DeviceArena& arena)
    : device_(device),
      decoder_(decoder),
      max_seqs_(plan.max_running),
      max_context_(plan.max_context),
      bytes_per_token_(plan.layout.page_bytes / plan.layout.page_size),
      layer_groups_(LayerGroups(plan)) {
  const auto seats = static_cast<size_t>(max_seqs_);
  table_.tokens_stride = plan.SlotsPerRequest();
  table_.tokens = arena.Array<int32_t>(seats * table_.tokens_stride);
  table_.pages_stride = plan.PagesPerRequest();
  table_.lengths = arena.Array<int32_t>(seats + seats * table_.pages_stride);
  if (table_.lengths != nullptr) table_.pages = table_.lengths + seats;

  host_inputs_.resize(
      InputLayout(GraphShape(max_seqs_)).BytesWith(seats * kMaxStopTokens));
  inputs_ = arena.Array<std::byte>(host_inputs_.size());
  patches_ = arena.Array<Patch>(kPatchesAtOnce);
  row_seats_ = arena.Array<int32_t>(MaxRows(plan));
  row_positions_ = arena.Array<int32_t>(MaxRows(plan));
  results_ = arena.Array<SampleResult>(seats);
  last_hidden_ = arena.Rows(plan.dtype, max_seqs_, plan.config.hidden_size);
  logits_ =
      arena.Rows(kernels::DType::kFloat32, max_seqs_, plan.config.vocab_size);
  host_results_ = arena.HostArray<SampleResult>(seats * kMaxStepsInFlight);
}

StepRunner::Shape StepRunner::GraphShape(int32_t seqs) const {
  return {.seqs = seqs,
          .rows = seqs,
          .samples = seqs,
          .max_seq_rows = 1,
          .max_seq_length = max_context_};
}

absl::Status StepRunner::CaptureGraphs() {
  for (int32_t size = 1; !graphs_.contains(max_seqs_);
       size = std::min(NextGraphSize(size), max_seqs_)) {
    graphs_[size] = device_.Capture([&] { QueueOps(GraphShape(size)); });
    if (!graphs_[size]) {
      return Internal("cannot capture a graph: {}", device_.error());
    }
  }
  return absl::OkStatus();
}

void StepRunner::Launch(const Step& step) {
  BATON_CHECK(steps_in_flight() < kMaxStepsInFlight);
  Shape shape{.seqs = static_cast<int32_t>(step.size())};
  int64_t awaited_bytes = 0;
  for (const StepEntry& entry : step) {
    if (entry.awaited) awaited_bytes += entry.rows * bytes_per_token_;
    shape.rows += entry.rows;
    shape.samples += entry.sampling ? 1 : 0;
    shape.max_seq_rows = std::max(shape.max_seq_rows, entry.rows);
    shape.max_seq_length =
        std::max(shape.max_seq_length, entry.start + entry.rows);
  }

  UpdateTable(step);
  if (const auto graph = graphs_.lower_bound(shape.seqs);
      graph != graphs_.end() && shape.rows == shape.samples) {
    UploadInputs(step, GraphShape(graph->first));
    graph->second->Launch();
  } else {
    UploadInputs(step, shape);
    QueueOps(shape, awaited_bytes >= kLeastStreamedBytes);
  }

  const std::span results(host_results_ + next_share_ * max_seqs_,
                          shape.samples);
  next_share_ = (next_share_ + 1) % kMaxStepsInFlight;
  if (!results.empty()) {
    device_.Download(results_, results.data(), results.size_bytes());
  }
  milestones_.push_back({device_.Record(), {.results = results}});
  ++steps_in_flight_;
}

absl::StatusOr<std::optional<StepRunner::Progress>> StepRunner::Collect(
    std::chrono::microseconds timeout) {
  using State = kernels::Event::State;
  const State state = milestones_.front().reached->Wait(timeout);
  if (state == State::kFailed) {
    return Internal("{} failed: {}", device_.info().name, device_.error());
  }
  if (state == State::kPending) return std::nullopt;
  const Progress progress = milestones_.front().progress;
  milestones_.pop_front();
  if (progress.results) --steps_in_flight_;
  return progress;
}

void StepRunner::UpdateTable(const Step& step) {
  std::vector<Patch> patches;
  for (const StepEntry& entry : step) {
    if (!entry.tokens.empty()) {
      device_.Upload(entry.tokens.data(),
                     table_.tokens + entry.seat * table_.tokens_stride,
                     sizeof(int32_t) * entry.tokens.size());
      patches.push_back({entry.seat, entry.start});
    }
    auto index = static_cast<int32_t>(
        max_seqs_ + entry.seat * table_.pages_stride + entry.first_new_page);
    for (const int32_t page : entry.new_pages) {
      patches.push_back({index++, page});
    }
  }
  for (size_t at = 0; at < patches.size(); at += kPatchesAtOnce) {
    const size_t count = std::min(kPatchesAtOnce, patches.size() - at);
    device_.Upload(&patches[at], patches_, sizeof(Patch) * count);
    device_.Scatter(patches_, static_cast<int32_t>(count), table_.lengths);
  }
}

void StepRunner::UploadInputs(const Step& step, const Shape& shape) {
  const InputLayout layout(shape);
  const auto put = [&](size_t offset, size_t index, const auto& value) {
    std::memcpy(&host_inputs_[offset + sizeof(value) * index], &value,
                sizeof(value));
  };
  int32_t seqs = 0;
  int32_t rows = 0;
  int32_t samples = 0;
  int32_t biases = 0;
  for (const StepEntry& entry : step) {
    put(layout.seats, seqs, entry.seat);
    put(layout.row_starts, seqs++, rows);
    rows += entry.rows;
    if (!entry.sampling) continue;
    SampleParams params = *entry.sampling;
    params.first_bias = biases;
    params.num_biases = static_cast<int32_t>(entry.banned_tokens.size());
    for (const int32_t token : entry.banned_tokens) {
      put(layout.biases, biases++,
          LogitBias{token, -std::numeric_limits<float>::infinity()});
    }
    put(layout.params, samples, params);
    put(layout.batch_rows, samples++, rows - 1);
  }
  for (; seqs <= shape.seqs; ++seqs) put(layout.row_starts, seqs, rows);
  for (; samples < shape.samples; ++samples) {
    put(layout.batch_rows, samples, int32_t{-1});
  }
  device_.Upload(host_inputs_.data(), inputs_, layout.BytesWith(biases));
}

void StepRunner::QueueOps(const Shape& shape, bool by_layer_group) {
  const InputLayout layout(shape);
  const auto ints = [&](size_t offset) {
    return reinterpret_cast<const int32_t*>(inputs_ + offset);
  };
  const kernels::Batch batch{.num_seqs = shape.seqs,
                             .num_rows = shape.rows,
                             .max_seq_rows = shape.max_seq_rows,
                             .max_seq_length = shape.max_seq_length,
                             .table = table_,
                             .seats = ints(layout.seats),
                             .row_starts = ints(layout.row_starts),
                             .row_seats = row_seats_,
                             .row_positions = row_positions_};
  device_.BeginStep(batch);
  const kernels::Rows hidden =
      decoder_.Forward(device_, batch, [&](int32_t layers, kernels::Rows) {
        if (by_layer_group && layer_groups_.contains(layers)) {
          milestones_.push_back(
              {device_.Record(), {.finished_bytes = layer_groups_.at(layers)}});
        }
      });
  if (shape.samples == 0) return;
  const int32_t* batch_rows = ints(layout.batch_rows);
  const kernels::Rows last = last_hidden_.First(shape.samples);
  const kernels::Rows logits = logits_.First(shape.samples);
  device_.GatherRows(hidden, batch_rows, last);
  device_.MatMul(last, *decoder_.head(), nullptr, logits);
  device_.Sample(
      batch,
      {.logits = logits,
       .batch_rows = batch_rows,
       .params = reinterpret_cast<const SampleParams*>(inputs_ + layout.params),
       .biases = reinterpret_cast<const LogitBias*>(inputs_ + layout.biases),
       .results = results_});
}

}  // namespace baton
