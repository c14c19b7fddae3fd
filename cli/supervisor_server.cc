#include "cli/supervisor_server.h"

#include <grpcpp/channel.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "baton/v1/admin.grpc.pb.h"
#include "baton/v1/worker.grpc.pb.h"
#include "common/grpc.h"
#include "common/protocol.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Entries = std::vector<Roster::Entry>;
using Report = v1::GetStatusResponse;
using std::chrono::system_clock;

constexpr Role kRoles[] = {Role::kPrefill, Role::kDecode, Role::kRouter};
constexpr std::chrono::milliseconds kWatchInterval(50);
// A router waits 2 s for a worker that has frozen.
constexpr std::chrono::seconds kStatusTimeout(5);
constexpr std::chrono::seconds kWorkerTimeout(1);
constexpr char kReadiness[] = "baton.v1.Inference";

v1::WorkerState ToProto(Roster::State state) {
  switch (state) {
    case Roster::State::kStarting:
      return v1::WORKER_STATE_STARTING;
    case Roster::State::kReady:
      return v1::WORKER_STATE_READY;
    case Roster::State::kDraining:
      return v1::WORKER_STATE_DRAINING;
    case Roster::State::kDown:
      break;
  }
  return v1::WORKER_STATE_DOWN;
}

class Service final : public v1::Supervisor::Service {
 public:
  Service(Roster& roster, std::string secret)
      : roster_(roster), secret_(std::move(secret)) {}

  grpc::Status GetScale(grpc::ServerContext* context,
                        const v1::GetScaleRequest* /*request*/,
                        v1::Scale* scale) override {
    const auto& metadata = context->client_metadata();
    if (const auto found = metadata.find(kStoppingMetadata);
        found != metadata.end()) {
      const std::string text(found->second.data(), found->second.size());
      if (int pid = 0; absl::SimpleAtoi(text, &pid)) roster_.MarkStopping(pid);
    }
    auto& wanted = *scale->mutable_wanted();
    for (const Role role : kRoles) wanted[std::string(NameOf(role))] = 0;
    for (const Roster::Entry& entry : roster_.List()) {
      v1::Scale::Member& member = *scale->add_members();
      member.set_id(entry.id);
      member.set_role(std::string(NameOf(entry.role)));
      member.set_state(ToProto(entry.state));
      member.set_pid(entry.pid);
      if (!entry.exited) member.set_grpc_address(entry.address);
      member.set_problem(entry.problem);
      if (!entry.removed) ++wanted[member.role()];
    }
    return grpc::Status::OK;
  }

  grpc::Status SetScale(grpc::ServerContext* context,
                        const v1::SetScaleRequest* request,
                        v1::Scale* scale) override {
    const Role* role = std::ranges::find_if(
        kRoles, [request](Role one) { return NameOf(one) == request->role(); });
    if (role == std::end(kRoles)) {
      return ToGrpc(
          InvalidArgument("the role must be prefill, decode or router"));
    }
    if (*role != Role::kRouter) FindStoppingWorkers(*role);
    const absl::Status result = roster_.Request(
        {.role = *role,
         .count = request->count(),
         .remove = {request->remove().begin(), request->remove().end()},
         .dry_run = request->dry_run()});
    return result.ok() ? GetScale(context, nullptr, scale) : ToGrpc(result);
  }

 private:
  // A change must not rely on one that something else has told to drain.
  void FindStoppingWorkers(Role role) {
    std::vector<std::jthread> askers;
    for (const Roster::Entry& entry : roster_.List()) {
      if (entry.role != role || entry.state != Roster::State::kReady) continue;
      askers.emplace_back([this, entry] {
        grpc::ClientContext context;
        context.set_deadline(system_clock::now() + kWorkerTimeout);
        v1::WorkerStatus status;
        if (v1::Worker::NewStub(OpenChannel(entry.address, {.key = secret_}))
                ->GetStatus(&context, {}, &status)
                .ok() &&
            status.state() == v1::WORKER_STATE_DRAINING) {
          roster_.MarkStopping(status.pid());
        }
      });
    }
  }

  Roster& roster_;
  const std::string secret_;
};

bool Knows(const Report& report, const Roster::Entry& worker) {
  return std::ranges::count(report.workers(), worker.address,
                            &Report::Worker::address) > 0;
}

// Whether that router would place a request on it, with its links tried.
bool Uses(const Report& report, const Roster::Entry& worker) {
  const auto is_usable = [&worker](const Report::Worker& seen) {
    return seen.status().pid() == worker.pid && seen.problem().empty() &&
           seen.status().state() == v1::WORKER_STATE_READY;
  };
  const auto is_untried = [&worker](const Report::Link& link) {
    return link.state() == Report::Link::STATE_CONNECTING &&
           (link.prefill_id() == worker.id || link.decode_id() == worker.id);
  };
  return std::ranges::any_of(report.workers(), is_usable) &&
         std::ranges::none_of(report.links(), is_untried);
}

bool IsUnsettled(const Roster::Entry& entry) {
  return entry.exited ||
         (entry.state == Roster::State::kStarting && entry.pid != 0);
}

// By id, of the routers that answer.
std::map<std::string, Report> AskRouters(const Entries& entries,
                                         const ChannelSecurity& security) {
  std::map<std::string, Report> reports;
  for (const Roster::Entry& entry : entries) {
    if (entry.role != Role::kRouter || entry.pid == 0) continue;
    grpc::ClientContext context;
    context.set_deadline(system_clock::now() + kStatusTimeout);
    Report report;
    if (v1::Admin::NewStub(OpenChannel(entry.address, security))
            ->GetStatus(&context, {}, &report)
            .ok()) {
      reports[entry.id] = std::move(report);
    }
  }
  return reports;
}

void Settle(Roster& roster, const ChannelSecurity& security) {
  const Entries entries = roster.List();
  if (std::ranges::none_of(entries, IsUnsettled)) return;
  const std::map<std::string, Report> reports = AskRouters(entries, security);
  const bool has_decode = std::ranges::any_of(entries, [](const auto& entry) {
    return entry.role == Role::kDecode && !entry.removed;
  });
  for (const Roster::Entry& entry : entries) {
    if (!IsUnsettled(entry)) continue;
    const auto knows = [&](const auto& one) {
      return Knows(one.second, entry);
    };
    const auto uses = [&](const auto& one) { return Uses(one.second, entry); };
    if (entry.exited) {
      if (std::ranges::none_of(reports, knows)) roster.Forget(entry.id);
    } else if (entry.role == Role::kRouter) {
      const auto own = reports.find(entry.id);
      if (own != reports.end() && (own->second.healthy() || !has_decode))
        roster.MarkReady(entry.id, entry.pid);
    } else if (!reports.empty() && std::ranges::all_of(reports, uses)) {
      roster.MarkReady(entry.id, entry.pid);
    }
  }
}

}  // namespace

struct SupervisorServer::Parts {
  Parts(Roster& watched, const std::string& key)
      : roster(watched), service(watched, key), secret(key) {}

  Roster& roster;
  Service service;
  std::string secret;
  GrpcServer server;
  GrpcServer probes;
  std::jthread watcher;
};

absl::StatusOr<std::unique_ptr<SupervisorServer>> SupervisorServer::Start(
    Roster& roster, const std::string& secret) {
  auto parts = std::make_unique<Parts>(roster, secret);
  BATON_ASSIGN_OR_RETURN(
      parts->server,
      StartGrpcServer(kWorkerHost, 0, {&parts->service}, secret));
  return std::unique_ptr<SupervisorServer>(
      new SupervisorServer(std::move(parts)));
}

SupervisorServer::SupervisorServer(std::unique_ptr<Parts> parts)
    : parts_(std::move(parts)) {}

SupervisorServer::~SupervisorServer() {
  for (const GrpcServer* one : {&parts_->server, &parts_->probes}) {
    if (one->server) one->server->Shutdown(system_clock::now());
  }
}

std::string SupervisorServer::address() const {
  return JoinHostPort(kWorkerHost, parts_->server.port);
}

absl::Status SupervisorServer::ServeProbes(const std::string& host, int port) {
  BATON_ASSIGN_OR_RETURN(parts_->probes,
                         StartGrpcServer(host, port, {}, parts_->secret));
  SetReady(false);
  return absl::OkStatus();
}

void SupervisorServer::SetReady(bool ready) {
  if (!parts_->probes.server) return;
  parts_->probes.server->GetHealthCheckService()->SetServingStatus(kReadiness,
                                                                   ready);
}

void SupervisorServer::WatchRouters(const ChannelSecurity& security) {
  parts_->watcher = std::jthread(
      [&roster = parts_->roster, security](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          Settle(roster, security);
          std::this_thread::sleep_for(kWatchInterval);
        }
      });
}

}  // namespace baton::cli
