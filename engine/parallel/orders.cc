#include "engine/parallel/orders.h"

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

std::string SentResult::Encode(const StepResult& result) {
  const auto& [outcomes, scores, seconds] = result;
  SentResult sent;
  for (const auto& [tokens, verdict, draft_state] : outcomes) {
    sent.tokens_.push_back(Copy(tokens));
    sent.verdicts_.push_back(verdict);
    sent.draft_states_.emplace_back(draft_state);
  }
  return group::Encode(sent.tokens_, sent.verdicts_, sent.draft_states_,
                       Copy(scores), seconds);
}

absl::StatusOr<SentResult> SentResult::Decode(std::string_view bytes) {
  SentResult sent;
  if (group::Decode(bytes, sent.tokens_, sent.verdicts_, sent.draft_states_,
                    sent.scores_, sent.seconds_) &&
      sent.verdicts_.size() == sent.tokens_.size() &&
      sent.draft_states_.size() == sent.tokens_.size()) {
    return sent;
  }
  return Internal("a rank sent a malformed result");
}

StepResult SentResult::View() const {
  StepResult result{.scores = scores_, .seconds = seconds_};
  for (size_t i = 0; i < tokens_.size(); ++i) {
    result.outcomes.push_back({tokens_[i], verdicts_[i], draft_states_[i]});
  }
  return result;
}

}  // namespace baton
