#include "engine/parallel/orders.h"

#include <xxhash.h>

#include <type_traits>
#include <utility>

#include "common/status.h"
#include "group/wire.h"

namespace baton {

// These bind every member by name, so that a new one cannot be left behind.

template <typename Wire>
void Fields(Wire& wire, PromptImage& image) {
  auto& [begin, end, digest, width, height, pixels] = image;
  wire(begin, end, digest, width, height);
  if constexpr (std::is_same_v<Wire, group::Writer>) {
    const std::string none;
    wire(pixels ? *pixels : none);
  } else {
    auto bytes = std::make_shared<std::string>();
    wire(*bytes);
    pixels = std::move(bytes);
  }
}

template <typename Wire>
void Fields(Wire& wire, ScoredRows& scored) {
  auto& [first_row, tokens, top_logprobs] = scored;
  wire(first_row, tokens, top_logprobs);
}

template <typename Wire>
void Fields(Wire& wire, StepEntry& entry) {
  auto& [seat, rows, reach, tokens, start, floor, draft_state, first_new_page,
         new_pages, first_new_window_page, new_window_pages, images, sampling,
         biases, masked, scored, drafts, end, awaited] = entry;
  wire(seat, rows, reach, tokens, start, floor, draft_state, first_new_page,
       new_pages, first_new_window_page, new_window_pages, images, sampling,
       biases, masked, scored, drafts, end, awaited);
}

template <typename Wire>
void Fields(Wire& wire, Step& step) {
  auto& [entries, drafts] = step;
  wire(entries, drafts);
}

template <typename Wire>
void Fields(Wire& wire, SentProgress& sent) {
  auto& [seconds, tokens, verdicts, draft_states, scores, finished_bytes,
         drafts_to_mask, images] = sent;
  wire(seconds, tokens, verdicts, draft_states, scores, finished_bytes,
       drafts_to_mask, images);
}

namespace {

enum class Kind : char { kLaunch = 'L', kSample = 'S' };

template <typename T>
std::vector<T> Copy(std::span<const T> values) {
  return {values.begin(), values.end()};
}

}  // namespace

std::string EncodeLaunch(const Step& step, const Pace& pace) {
  return group::Encode(Kind::kLaunch, step, pace);
}

std::string EncodeSample(std::span<const kernels::MaskRange> ranges,
                         std::span<const uint32_t> bits) {
  return group::Encode(Kind::kSample, Copy(ranges), Copy(bits));
}

absl::StatusOr<Order> DecodeOrder(std::string_view bytes) {
  Kind kind = Kind::kLaunch;
  if (bytes.starts_with(static_cast<char>(Kind::kLaunch))) {
    LaunchOrder order;
    if (group::Decode(bytes, kind, order.step, order.pace)) return order;
  } else if (bytes.starts_with(static_cast<char>(Kind::kSample))) {
    SampleOrder order;
    if (group::Decode(bytes, kind, order.ranges, order.bits)) return order;
  }
  return Internal("rank 0 sent a malformed order");
}

std::string DigestOf(const StepResult& result) {
  group::Writer writer;
  const auto add = [&](std::span<const kernels::SampleResult> samples) {
    for (const kernels::SampleResult& sample : samples) {
      writer(sample.token);
      if (sample.token != kernels::kNoToken) writer(sample.logprob);
    }
  };
  for (const Outcome& outcome : result.outcomes) {
    writer(outcome.verdict.verified, outcome.verdict.accepted);
    add(outcome.tokens);
  }
  add(result.scores);
  const std::string bytes = std::move(writer).Finish();
  return group::Encode(XXH3_64bits(bytes.data(), bytes.size()));
}

std::string SentProgress::Encode(const StepRunner::Progress& progress,
                                 const ImageCounts& images) {
  const auto& [result, finished_bytes, drafts_to_mask] = progress;
  SentProgress sent;
  sent.finished_bytes_ = finished_bytes;
  sent.drafts_to_mask_ = drafts_to_mask;
  sent.images_ = images;
  if (result) {
    const auto& [outcomes, scores, seconds] = *result;
    for (const auto& [tokens, verdict, draft_state] : outcomes) {
      sent.tokens_.push_back(Copy(tokens));
      sent.verdicts_.push_back(verdict);
      sent.draft_states_.emplace_back(draft_state);
    }
    sent.scores_ = Copy(scores);
    sent.seconds_ = seconds;
  }
  return group::Encode(sent);
}

absl::StatusOr<SentProgress> SentProgress::Decode(std::string_view bytes) {
  SentProgress sent;
  if (group::Decode(bytes, sent) &&
      sent.verdicts_.size() == sent.tokens_.size() &&
      sent.draft_states_.size() == sent.tokens_.size()) {
    return sent;
  }
  return Internal("a rank sent a malformed result");
}

StepRunner::Progress SentProgress::View() const {
  StepRunner::Progress progress{.finished_bytes = finished_bytes_,
                                .drafts_to_mask = drafts_to_mask_};
  if (!seconds_) return progress;
  StepResult& result = progress.result.emplace(
      StepResult{.scores = scores_, .seconds = *seconds_});
  for (size_t i = 0; i < tokens_.size(); ++i) {
    result.outcomes.push_back({tokens_[i], verdicts_[i], draft_states_[i]});
  }
  return progress;
}

}  // namespace baton
