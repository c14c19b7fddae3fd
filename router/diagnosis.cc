#include "router/diagnosis.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "baton/v1/worker.grpc.pb.h"

namespace baton::router {
namespace {

using Worker = v1::DiagnoseResponse::Worker;
using Link = v1::DiagnoseResponse::Link;

// One worker's share of the questions, and the entries that it alone fills in.
struct Interview {
  struct Measurement {
    v1::MeasureLinkRequest request;
    Link* entry = nullptr;
  };

  void Run() const {
    DescribeHost();
    for (const Measurement& measurement : measurements) {
      if (entry->problem().empty()) {
        Measure(measurement);
      } else {
        measurement.entry->set_problem("its decode worker did not answer");
      }
    }
  }

  void DescribeHost() const {
    v1::HostDescription host;
    const grpc::Status result = v1::Worker::NewStub(channel)->DescribeHost(
        NewContext().get(), {}, &host);
    if (!result.ok()) {
      entry->set_problem("it did not describe its host: " +
                         result.error_message());
      return;
    }
    entry->set_gpus(host.gpus());
    entry->set_nvidia_driver(host.nvidia_driver());
    entry->set_transport(host.transport());
    *entry->mutable_ucx_transports() = host.ucx_transports();
  }

  void Measure(const Measurement& measurement) const {
    v1::MeasureLinkResponse response;
    const grpc::Status result = v1::Decode::NewStub(channel)->MeasureLink(
        NewContext().get(), measurement.request, &response);
    if (result.ok()) {
      measurement.entry->set_bytes_per_second(response.bytes_per_second());
    } else {
      measurement.entry->set_problem("the timed transfer failed: " +
                                     result.error_message());
    }
  }

  std::unique_ptr<grpc::ClientContext> NewContext() const {
    auto context = caller != nullptr
                       ? grpc::ClientContext::FromServerContext(*caller)
                       : std::make_unique<grpc::ClientContext>();
    context->set_deadline(absl::ToChronoTime(absl::Now() + timeout));
    return context;
  }

  std::shared_ptr<grpc::Channel> channel;
  const grpc::ServerContext* caller = nullptr;
  absl::Duration timeout;
  Worker* entry = nullptr;
  std::vector<Measurement> measurements;
};

}  // namespace

v1::DiagnoseResponse Diagnose(const Survey& survey,
                              const grpc::ServerContext* caller,
                              absl::Duration timeout) {
  const v1::GetStatusResponse& report = survey.report;
  v1::DiagnoseResponse response;
  *response.mutable_warnings() = report.warnings();
  std::vector<Interview> interviews;
  for (int i = 0; i < report.workers_size(); ++i) {
    Worker* entry = response.add_workers();
    *entry->mutable_summary() = report.workers(i);
    interviews.push_back({.channel = survey.channels[i],
                          .caller = caller,
                          .timeout = timeout,
                          .entry = entry});
  }
  for (int i = 0; i < report.links_size(); ++i) {
    Link* entry = response.add_links();
    *entry->mutable_summary() = report.links(i);
    if (report.links(i).state() != v1::GetStatusResponse::Link::STATE_READY) {
      continue;
    }
    const auto& prefill = report.workers(survey.pairs[i].prefill);
    Interview::Measurement measurement{.entry = entry};
    v1::PrefillPeer& peer = *measurement.request.mutable_prefill();
    peer.set_address(prefill.address());
    peer.set_incarnation(prefill.status().incarnation());
    interviews[survey.pairs[i].decode].measurements.push_back(
        std::move(measurement));
  }

  std::vector<std::jthread> threads;
  for (Interview& interview : interviews) {
    if (interview.entry->summary().status().state() != v1::WORKER_STATE_READY) {
      continue;
    }
    // Each starts at another prefill worker, or they would share its bandwidth.
    if (auto& list = interview.measurements; !list.empty()) {
      std::ranges::rotate(
          list, list.begin() + std::ssize(threads) % std::ssize(list));
    }
    threads.emplace_back([&interview] { interview.Run(); });
  }
  threads.clear();  // Joins them.
  return response;
}

}  // namespace baton::router
