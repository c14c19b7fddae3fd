// What rank 0 tells another rank's step runner, and what it hears back.
#ifndef BATON_ENGINE_PARALLEL_ORDERS_H_
#define BATON_ENGINE_PARALLEL_ORDERS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/parallel/pace.h"
#include "engine/step.h"
#include "engine/step_runner.h"

namespace baton {

struct LaunchOrder {
  Step step;
  Pace pace;
};

// The masks of the step that waits for them.
struct SampleOrder {
  std::vector<kernels::MaskRange> ranges;
  std::vector<uint32_t> bits;
};

using Order = std::variant<LaunchOrder, SampleOrder>;

std::string EncodeLaunch(const Step& step, const Pace& pace);
std::string EncodeSample(std::span<const kernels::MaskRange> ranges,
                         std::span<const uint32_t> bits);
absl::StatusOr<Order> DecodeOrder(std::string_view bytes);

// What a rank answers to a step that all share. It covers the tokens, the bits
// of their logprobs, and which drafts were verified.
std::string DigestOf(const StepResult& result);

// What a rank answers to a step of its own: a Progress that owns what it points
// to.
class SentProgress {
 public:
  static std::string Encode(const StepRunner::Progress& progress,
                            const ImageCounts& images);
  static absl::StatusOr<SentProgress> Decode(std::string_view bytes);

  // Valid while this is.
  StepRunner::Progress View() const;
  const ImageCounts& images() const { return images_; }

 private:
  template <typename Wire>
  friend void Fields(Wire& wire, SentProgress& sent);

  std::optional<double> seconds_;  // Set with a result.
  // By outcome.
  std::vector<std::vector<kernels::SampleResult>> tokens_;
  std::vector<kernels::Verdict> verdicts_;
  std::vector<std::string> draft_states_;
  std::vector<kernels::SampleResult> scores_;

  int64_t finished_bytes_ = 0;
  std::optional<std::vector<std::vector<int32_t>>> drafts_to_mask_;
  ImageCounts images_;
};

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_ORDERS_H_
