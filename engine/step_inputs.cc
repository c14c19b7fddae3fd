#include "engine/step_inputs.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "engine/request.h"

namespace baton {
namespace {

using kernels::DraftClaim;
using kernels::DraftLimits;
using kernels::LogitBias;
using kernels::SampleParams;

// In bytes. The parameters come first, since they need the widest alignment.
struct Offsets {
  explicit Offsets(size_t seqs)
      : batch_rows(sizeof(SampleParams) * seqs),
        seats(batch_rows + sizeof(int32_t) * seqs),
        row_starts(seats + sizeof(int32_t) * seqs),
        claims(row_starts + sizeof(int32_t) * (seqs + 1)),
        limits(claims + sizeof(DraftClaim) * seqs),
        biases(limits + sizeof(DraftLimits)) {}

  size_t BytesWith(size_t num_biases) const {
    return biases + sizeof(LogitBias) * num_biases;
  }

  size_t params = 0;
  size_t batch_rows;
  size_t seats;
  size_t row_starts;
  size_t claims;
  size_t limits;
  size_t biases;
};

template <typename T>
const T* At(const std::byte* base, size_t offset) {
  return reinterpret_cast<const T*>(base + offset);
}

}  // namespace

StepInputs::StepInputs(int32_t max_seqs, kernels::Device& device,
                       DeviceArena& arena)
    : device_(device),
      on_host_(Offsets(max_seqs).BytesWith(size_t{kMaxStopTokens + kMaxBiases} *
                                           max_seqs)),
      on_device_(arena.Array<std::byte>(on_host_.size())) {}

StepInputs::Arrays StepInputs::ArraysFor(int32_t seqs) const {
  const Offsets at(seqs);
  return {.params = At<SampleParams>(on_device_, at.params),
          .batch_rows = At<int32_t>(on_device_, at.batch_rows),
          .seats = At<int32_t>(on_device_, at.seats),
          .row_starts = At<int32_t>(on_device_, at.row_starts),
          .claims = At<DraftClaim>(on_device_, at.claims),
          .limits = At<DraftLimits>(on_device_, at.limits),
          .biases = At<LogitBias>(on_device_, at.biases)};
}

void StepInputs::Upload(const Step& step, int32_t seqs) {
  const Offsets at(seqs);
  const auto put = [&](size_t offset, size_t index, const auto& value) {
    std::memcpy(&on_host_[offset + sizeof(value) * index], &value,
                sizeof(value));
  };
  int32_t seq = 0;
  int32_t rows = 0;
  int32_t samples = 0;
  int32_t draft_rows = 0;
  int32_t biases = 0;
  for (const StepEntry& entry : step.entries) {
    put(at.seats, seq, entry.seat);
    put(at.claims, seq,
        DraftClaim{.sample = entry.sampling ? samples : -1,
                   .draft_row = entry.drafts ? draft_rows++ : -1,
                   .end = entry.end});
    put(at.row_starts, seq++, rows);
    rows += entry.rows;
    if (!entry.sampling) continue;
    SampleParams params = *entry.sampling;
    params.first_bias = biases;
    params.num_biases = static_cast<int32_t>(entry.biases.size());
    for (const LogitBias& bias : entry.biases) put(at.biases, biases++, bias);
    put(at.params, samples, params);
    put(at.batch_rows, samples++, rows - 1);
  }
  for (; seq < seqs; ++seq) {
    put(at.claims, seq, DraftClaim{});
    put(at.row_starts, seq, rows);
  }
  put(at.row_starts, seqs, rows);
  for (; samples < seqs; ++samples) put(at.batch_rows, samples, int32_t{-1});
  put(at.limits, 0, step.drafts);
  const auto bytes = std::span(on_host_).first(at.BytesWith(biases));
  if (std::ranges::equal(bytes, uploaded_)) return;
  uploaded_.assign(bytes.begin(), bytes.end());
  device_.Upload(bytes.data(), on_device_, bytes.size());
}

}  // namespace baton
