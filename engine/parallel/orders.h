// What rank 0 tells another rank's step runner, and what it hears back.
#ifndef BATON_ENGINE_PARALLEL_ORDERS_H_
#define BATON_ENGINE_PARALLEL_ORDERS_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/step.h"

namespace baton {

// What data-parallel ranks pad their own steps to, so that their collectives
// match. Zeros if all ranks run the same step.
struct Pace {
  int32_t rows = 0;
  int32_t draft_rows = 0;
  int32_t draft_rounds = 0;

  bool operator==(const Pace&) const = default;
};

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

// A StepResult that owns what it points to, and so can be sent.
class SentResult {
 public:
  static std::string Encode(const StepResult& result);
  static absl::StatusOr<SentResult> Decode(std::string_view bytes);

  // Valid while this is.
  StepResult View() const;

 private:
  // By outcome.
  std::vector<std::vector<kernels::SampleResult>> tokens_;
  std::vector<kernels::Verdict> verdicts_;
  std::vector<std::string> draft_states_;

  std::vector<kernels::SampleResult> scores_;
  double seconds_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_ORDERS_H_
