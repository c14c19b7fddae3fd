#include "router/worker_calls.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <chrono>
#include <list>
#include <vector>

#include "absl/synchronization/blocking_counter.h"
#include "baton/v1/worker.grpc.pb.h"
#include "common/grpc.h"
#include "common/status.h"
#include "router/field_error.h"
#include "router/registry.h"

namespace baton::router {
namespace {

using Worker = v1::GetStatusResponse::Worker;

constexpr std::chrono::seconds kTimeout(5);

const std::string& NameOf(const Worker& worker) {
  return worker.status().id().empty() ? worker.address() : worker.status().id();
}

bool IsUsableDecode(const Worker& worker) {
  return worker.status().role() == v1::WORKER_ROLE_DECODE &&
         worker.status().state() == v1::WORKER_STATE_READY &&
         worker.problem().empty();
}

absl::Status UnknownWorker(const std::string& name) {
  return NotFound("no worker is named '{}'; `baton status` lists them",
                  Excerpt(name));
}

absl::StatusOr<std::vector<int>> Select(const v1::GetStatusResponse& report,
                                        const std::string& name) {
  std::vector<int> indexes;
  for (int i = 0; i < report.workers_size(); ++i) {
    const Worker& worker = report.workers(i);
    if (name.empty() || name == worker.status().id() ||
        name == worker.address()) {
      indexes.push_back(i);
    }
  }
  if (indexes.empty() && !name.empty()) return UnknownWorker(name);
  return indexes;
}

absl::Status Explain(const grpc::Status& result) {
  switch (result.error_code()) {
    case grpc::StatusCode::UNIMPLEMENTED:
      return FailedPrecondition("it is of a release that lacks this call");
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      return DeadlineExceeded("it did not answer within {} s",
                              kTimeout.count());
    default:
      return FromGrpc(result);
  }
}

template <typename Response>
struct Answer {
  std::string worker;
  absl::Status status;
  Response response;
  grpc::ClientContext context;
};

// `start(stub, context, response, done)` begins one worker's call.
template <typename Response, typename Start>
std::list<Answer<Response>> AskEach(const Survey& survey,
                                    const std::vector<int>& indexes,
                                    const Start& start) {
  std::list<Answer<Response>> answers;
  absl::BlockingCounter unanswered(static_cast<int>(indexes.size()));
  for (const int index : indexes) {
    const Worker& worker = survey.report.workers(index);
    Answer<Response>& answer = answers.emplace_back();
    answer.worker = NameOf(worker);
    if (worker.status().state() == v1::WORKER_STATE_DOWN) {
      answer.status = Unavailable("it is down");
      unanswered.DecrementCount();
      continue;
    }
    answer.context.set_deadline(std::chrono::system_clock::now() + kTimeout);
    start(*v1::Worker::NewStub(survey.channels[index])->async(),
          &answer.context, &answer.response,
          [&answer, &unanswered](const grpc::Status& result) {
            answer.status = Explain(result);
            unanswered.DecrementCount();
          });
  }
  unanswered.Wait();
  return answers;
}

}  // namespace

WorkerPhases AskForPhases(const Survey& survey,
                          const std::set<std::string>& worker_ids) {
  std::vector<int> indexes;
  for (int i = 0; i < survey.report.workers_size(); ++i) {
    if (worker_ids.contains(survey.report.workers(i).status().id()))
      indexes.push_back(i);
  }
  const v1::ListWorkerRequestsRequest request;
  WorkerPhases phases;
  for (const auto& answer : AskEach<v1::ListWorkerRequestsResponse>(
           survey, indexes,
           [&](auto& stub, auto* context, auto* response, auto done) {
             stub.ListRequests(context, &request, response, done);
           })) {
    // One of an older release is alive, and has nothing to add.
    if (!answer.status.ok() && !absl::IsFailedPrecondition(answer.status))
      continue;
    auto& requests = phases[answer.worker];
    for (const v1::WorkerRequest& entry : answer.response.requests())
      requests[entry.id()] = {entry.phase(), entry.waits_for()};
  }
  return phases;
}

absl::StatusOr<v1::FlushCacheResponse> FlushCaches(const Survey& survey,
                                                   const std::string& name) {
  BATON_ASSIGN_OR_RETURN(const std::vector<int> indexes,
                         Select(survey.report, name));
  const v1::FlushWorkerCacheRequest request;
  v1::FlushCacheResponse result;
  for (const auto& answer : AskEach<v1::FlushWorkerCacheResponse>(
           survey, indexes,
           [&](auto& stub, auto* context, auto* response, auto done) {
             stub.FlushCache(context, &request, response, done);
           })) {
    v1::FlushCacheResponse::Worker& entry = *result.add_workers();
    entry.set_id(answer.worker);
    entry.set_pages(answer.response.pages());
    entry.set_problem(std::string(answer.status.message()));
  }
  return result;
}

absl::StatusOr<v1::SetLogLevelResponse> SetWorkerLogLevels(
    const Survey& survey, const std::string& name, const std::string& level) {
  BATON_ASSIGN_OR_RETURN(const std::vector<int> indexes,
                         Select(survey.report, name));
  v1::SetWorkerLogLevelRequest request;
  request.set_level(level);
  v1::SetLogLevelResponse result;
  for (const auto& answer : AskEach<v1::SetWorkerLogLevelResponse>(
           survey, indexes,
           [&](auto& stub, auto* context, auto* response, auto done) {
             stub.SetLogLevel(context, &request, response, done);
           })) {
    v1::SetLogLevelResponse::Process& entry = *result.add_processes();
    entry.set_id(answer.worker);
    entry.set_previous(answer.response.previous());
    entry.set_problem(std::string(answer.status.message()));
  }
  return result;
}

absl::StatusOr<int> ChooseWorkerToDrain(const v1::GetStatusResponse& report,
                                        const std::string& name, bool force) {
  if (name.empty()) return InvalidArgument("name the worker to drain");
  BATON_ASSIGN_OR_RETURN(std::vector<int> indexes, Select(report, name));
  // A worker's former address may still be listed under its id.
  std::erase_if(indexes, [&](int index) {
    return report.workers(index).status().state() == v1::WORKER_STATE_DOWN;
  });
  if (indexes.empty()) {
    return FailedPrecondition("{} is down, so there is nothing to drain", name);
  }
  if (indexes.size() > 1) {
    return InvalidArgument(
        "{} workers are named '{}'; give the address of one, such as {}",
        indexes.size(), name, report.workers(indexes[0]).address());
  }
  if (!force && IsUsableDecode(report.workers(indexes[0])) &&
      std::ranges::count_if(report.workers(), IsUsableDecode) == 1) {
    return FailedPrecondition(
        "{} is the last ready decode worker, and without it no request can be "
        "served; add another first, or use --force",
        name);
  }
  return indexes[0];
}

absl::Status AskToDrain(const Survey& survey, int index) {
  const Worker& worker = survey.report.workers(index);
  v1::DrainRequest request;
  request.set_incarnation(worker.status().incarnation());
  const auto answers = AskEach<v1::DrainResponse>(
      survey, {index},
      [&](auto& stub, auto* context, auto* response, auto done) {
        stub.Drain(context, &request, response, done);
      });
  return Annotate(answers.front().status,
                  fmt::format("{} was not drained", NameOf(worker)));
}

}  // namespace baton::router
