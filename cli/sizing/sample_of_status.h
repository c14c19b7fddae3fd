#ifndef BATON_CLI_SIZING_SAMPLE_OF_STATUS_H_
#define BATON_CLI_SIZING_SAMPLE_OF_STATUS_H_

#include <algorithm>
#include <optional>

#include "baton/v1/types.pb.h"
#include "cli/sizing/sample.h"

namespace baton::sizing {

// Empty for a worker that is down.
inline std::optional<Sample> SampleOf(const v1::WorkerStatus& status) {
  using enum Sample::State;
  const v1::WorkerState state = status.state();
  if (state != v1::WORKER_STATE_STARTING && state != v1::WORKER_STATE_READY &&
      state != v1::WORKER_STATE_DRAINING) {
    return std::nullopt;
  }
  return Sample{
      .incarnation = status.incarnation(),
      .role = status.role() == v1::WORKER_ROLE_PREFILL ? kPrefill : kDecode,
      .state = state == v1::WORKER_STATE_READY      ? kReady
               : state == v1::WORKER_STATE_STARTING ? kStarting
                                                    : kDraining,
      .gpus = std::max(1, status.ranks()),
      .requests = status.requests(),
      .requests_waiting = status.requests_waiting(),
      .max_running = status.max_running(),
      .pages_total = status.pages_total(),
      .pages_pinned = status.pages_pinned(),
      .prompt_tokens_queued = status.prompt_tokens_queued(),
      .counters = {static_cast<double>(status.requests_received()),
                   static_cast<double>(status.prompt_tokens_received()),
                   static_cast<double>(status.prompt_tokens_computed()),
                   static_cast<double>(status.tokens_generated()),
                   status.busy_seconds(), status.generating_seconds()}};
}

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_SAMPLE_OF_STATUS_H_
