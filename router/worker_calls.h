// What an operator has a router ask of its workers. Each call blocks, asks its
// workers side by side, and gives a frozen one a few seconds. Where a call
// takes a `name`, that is a worker's id or address; NotFound if none has it.
#ifndef BATON_ROUTER_WORKER_CALLS_H_
#define BATON_ROUTER_WORKER_CALLS_H_

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "baton/v1/admin.pb.h"
#include "router/request_phase.h"

namespace baton::router {

struct Survey;

WorkerPhases AskForPhases(const Survey& survey,
                          const std::set<std::string>& worker_ids);

// In these two an empty `name` means every worker, and a worker's failure is
// reported in its entry.
absl::StatusOr<v1::FlushCacheResponse> FlushCaches(const Survey& survey,
                                                   const std::string& name);
absl::StatusOr<v1::SetLogLevelResponse> SetWorkerLogLevels(
    const Survey& survey, const std::string& name, const std::string& level);

// The index of the one worker to drain. FailedPrecondition if it is down or,
// without `force`, the last usable decode worker.
absl::StatusOr<int> ChooseWorkerToDrain(const v1::GetStatusResponse& report,
                                        const std::string& name, bool force);
absl::Status AskToDrain(const Survey& survey, int index);

}  // namespace baton::router

#endif  // BATON_ROUTER_WORKER_CALLS_H_
