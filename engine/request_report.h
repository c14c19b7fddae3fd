// What an operator is told of a live request.
#ifndef BATON_ENGINE_REQUEST_REPORT_H_
#define BATON_ENGINE_REQUEST_REPORT_H_

#include <cstdint>
#include <string>

namespace baton {

struct Sequence;

struct RequestReport {
  std::string id;
  // queued, preempted, importing, prefill, decode or exporting.
  std::string phase;
  std::string waits_for;  // Empty if it is running.
  int32_t prompt_tokens = 0;
  int32_t prompt_tokens_computed = 0;  // Cached ones included.
  int32_t output_tokens = 0;
  int32_t pages = 0;
};

// All that a sequence shows by itself: not why the scheduler holds it back.
RequestReport ReportOf(const Sequence& sequence);

}  // namespace baton

#endif  // BATON_ENGINE_REQUEST_REPORT_H_
