#include "worker/status_service.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "common/files.h"
#include "common/grpc.h"
#include "common/log.h"
#include "common/log_level.h"
#include "common/status.h"

namespace baton {
namespace {

constexpr std::chrono::milliseconds kStatusInterval(250);
constexpr std::chrono::milliseconds kCacheInterval(50);
constexpr size_t kPagesInAMessage = 1 << 16;

std::string NvidiaDriverVersion() {
  const std::string text =
      ReadTextFile("/sys/module/nvidia/version").value_or("");
  return text.substr(0, text.find('\n'));
}

void MoveSome(std::span<const PrefixId>& from,
              google::protobuf::RepeatedField<uint64_t>& to) {
  const auto some = from.first(std::min(from.size(), kPagesInAMessage));
  to.Add(some.begin(), some.end());
  from = from.subspan(some.size());
}

struct BothChanges {
  CacheChanges pool;
  CacheChanges host;
};

// One reset empties a router's copies of both caches.
BothChanges ChangesAfter(const std::optional<BothChanges>& last,
                         Engine& engine) {
  if (last) {
    BothChanges changes{engine.CacheChangesSince(last->pool.cursor),
                        engine.HostChangesSince(last->host.cursor)};
    if (!changes.pool.reset && !changes.host.reset) return changes;
  }
  return {engine.CacheChangesSince(std::nullopt),
          engine.HostChangesSince(std::nullopt)};
}

bool Send(const BothChanges& changes, uint64_t incarnation,
          grpc::ServerWriter<v1::CacheEvents>& stream) {
  std::span<const PrefixId> added = changes.pool.added;
  std::span<const PrefixId> removed = changes.pool.removed;
  std::span<const PrefixId> host_added = changes.host.added;
  std::span<const PrefixId> host_removed = changes.host.removed;
  for (bool reset = changes.pool.reset;
       reset || !added.empty() || !removed.empty() || !host_added.empty() ||
       !host_removed.empty();
       reset = false) {
    v1::CacheEvents events;
    events.set_incarnation(incarnation);
    events.set_reset(reset);
    MoveSome(added, *events.mutable_added());
    MoveSome(removed, *events.mutable_removed());
    MoveSome(host_added, *events.mutable_host_added());
    MoveSome(host_removed, *events.mutable_host_removed());
    if (!stream.Write(events)) return false;
  }
  return true;
}

}  // namespace

v1::WorkerStatus StatusService::Status() const {
  v1::WorkerStatus status = worker_.status();
  role_.Report(status);
  return status;
}

grpc::Status StatusService::GetStatus(grpc::ServerContext*,
                                      const v1::GetWorkerStatusRequest*,
                                      v1::WorkerStatus* status) {
  *status = Status();
  return grpc::Status::OK;
}

grpc::Status StatusService::WatchStatus(
    grpc::ServerContext*, const v1::WatchWorkerStatusRequest*,
    grpc::ServerWriter<v1::WorkerStatus>* stream) {
  for (;;) {
    const v1::WorkerStatus status = Status();
    if (status.state() == v1::WORKER_STATE_DOWN || !stream->Write(status)) {
      return {grpc::StatusCode::UNAVAILABLE, "the worker has stopped"};
    }
    worker_.WaitWhile(status.state(), kStatusInterval);
  }
}

grpc::Status StatusService::WatchCache(
    grpc::ServerContext* context, const v1::WatchCacheRequest*,
    grpc::ServerWriter<v1::CacheEvents>* stream) {
  for (std::optional<BothChanges> changes; !context->IsCancelled();) {
    const absl::StatusOr<Runtime*> runtime = worker_.Serving();
    if (!runtime.ok()) return ToGrpc(runtime.status());
    changes = ChangesAfter(changes, *(*runtime)->engine);
    if (!Send(*changes, worker_.incarnation(), *stream)) break;
    worker_.WaitWhile(v1::WORKER_STATE_READY, kCacheInterval);
  }
  return grpc::Status::CANCELLED;
}

grpc::Status StatusService::DescribeHost(grpc::ServerContext*,
                                         const v1::DescribeHostRequest*,
                                         v1::HostDescription* host) {
  const absl::StatusOr<Runtime*> runtime = worker_.Serving();
  if (!runtime.ok()) return ToGrpc(runtime.status());
  const kvtransfer::Transport& transport = (*runtime)->transfer->transport();
  host->set_nvidia_driver(NvidiaDriverVersion());
  host->set_gpus(kernels::CountCudaDevices());
  host->set_transport(transport.name() + " " + transport.version());
  for (std::string& name : transport.ucx_transports())
    host->add_ucx_transports(std::move(name));
  return grpc::Status::OK;
}

grpc::Status StatusService::ListRequests(
    grpc::ServerContext*, const v1::ListWorkerRequestsRequest*,
    v1::ListWorkerRequestsResponse* response) {
  const Runtime* runtime = worker_.runtime();
  if (runtime == nullptr) return grpc::Status::OK;
  for (const RequestReport& report : runtime->engine->Report()) {
    v1::WorkerRequest& entry = *response->add_requests();
    entry.set_id(report.id);
    entry.set_phase(report.phase);
    entry.set_waits_for(report.waits_for);
    entry.set_prompt_tokens(report.prompt_tokens);
    entry.set_prompt_tokens_computed(report.prompt_tokens_computed);
    entry.set_output_tokens(report.output_tokens);
    entry.set_pages(report.pages);
  }
  return grpc::Status::OK;
}

// Routers learn of it as of any eviction, through WatchCache.
grpc::Status StatusService::FlushCache(grpc::ServerContext*,
                                       const v1::FlushWorkerCacheRequest*,
                                       v1::FlushWorkerCacheResponse* response) {
  if (const Runtime* runtime = worker_.runtime()) {
    response->set_pages(runtime->engine->FlushCache());
    LogInfo("flushed {} pages from the prefix cache", response->pages());
  }
  return grpc::Status::OK;
}

grpc::Status StatusService::SetLogLevel(
    grpc::ServerContext*, const v1::SetWorkerLogLevelRequest* request,
    v1::SetWorkerLogLevelResponse* response) {
  const absl::Status valid = CheckLogLevel(request->level());
  if (valid.ok()) response->set_previous(ExchangeLogLevel(request->level()));
  return ToGrpc(valid);
}

grpc::Status StatusService::Drain(grpc::ServerContext*,
                                  const v1::DrainRequest* request,
                                  v1::DrainResponse*) {
  if (request->incarnation() != worker_.incarnation()) {
    return ToGrpc(FailedPrecondition(
        "another process has taken its address since it was last seen"));
  }
  worker_.RequestDrain();
  return grpc::Status::OK;
}

}  // namespace baton
