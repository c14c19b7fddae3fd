#include "engine/request_report.h"

#include <algorithm>

#include "engine/sequence.h"

namespace baton {

RequestReport ReportOf(const Sequence& sequence) {
  const int32_t prompt = sequence.prompt_length();
  RequestReport report{
      .id = sequence.request.id,
      .prompt_tokens = prompt,
      .prompt_tokens_computed = std::min(prompt, sequence.slots.computed()),
      .output_tokens = static_cast<int32_t>(sequence.tokens.size()) - prompt,
      .pages = sequence.pages.size()};
  if (sequence.state == Sequence::State::kWaiting) {
    report.phase = sequence.cached_tokens ? "preempted" : "queued";
  } else if (sequence.state == Sequence::State::kImporting) {
    report.phase = "importing";
    report.waits_for = "its prompt's pages";
  } else if (sequence.state == Sequence::State::kHolding) {
    report.phase = "exporting";
    report.waits_for = "decode to pull its pages";
  } else {
    report.phase = report.output_tokens == 0 ? "prefill" : "decode";
  }
  return report;
}

}  // namespace baton
