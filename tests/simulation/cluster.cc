#include "tests/simulation/cluster.h"

#include <algorithm>
#include <array>

#include "tests/simulation/decode_worker.h"
#include "tests/simulation/prefill_worker.h"

namespace baton::simulation {
namespace {

// For the router to hear from a worker again, even over a slow route.
constexpr Duration kRediscovery = 1500ms;
// For it to give up a silent status stream.
constexpr Duration kSilenceTimeout = 5500ms;

}  // namespace

Cluster::Cluster(Context& context)
    : context_(context),
      network_(context),
      workers_(context.deployment.workers()),
      router_(context, network_),
      troubled_until_(workers_.size(), -1us) {
  for (int node = 0; node < std::ssize(workers_); ++node) Start(node);
}

void Cluster::Start(int node) {
  workers_[node] = context_.deployment.IsPrefill(node)
                       ? StartPrefillWorker(context_, network_, node)
                       : StartDecodeWorker(context_, network_, node);
}

void Cluster::RunNext() {
  context_.clock.RunNext();
  for (const std::unique_ptr<Worker>& worker : workers_) {
    if (worker) worker->engine().CheckPages();
  }
}

bool Cluster::idle() const {
  return std::ranges::all_of(workers_, [](const auto& worker) {
    if (!worker) return true;
    const SchedulerStats stats = worker->engine().stats();
    return stats.requests == 0 && stats.pages.pinned == 0;
  });
}

void Cluster::InjectFault() {
  Random& random = context_.random;
  const int node = random.Between(0, context_.deployment.workers() - 1);
  // Shorter than any timeout, about as long as some, or longer than most.
  constexpr std::array<Duration, 4> kLongest = {20ms, 500ms, 5s, 15s};
  const Duration length = random.Between(0us, kLongest[random.Between(0, 3)]);
  const Time end = context_.clock.now() + length;
  faults_end_ = std::max(faults_end_, end);
  switch (random.Between(0, 6)) {
    case 0:
      return Crash(node, length);
    case 1:
      return Freeze(node, length);
    case 2:
      return Partition(node, length);
    case 3:
      return BreakStream();
    case 4:
      return SilenceStream();
    case 5:
      context_.Note(node, "fault: slow route");
      network_.Between(node, PickPeer(node)).slow_until = end;
      return;
    default:
      context_.Note(node, "fault: noisy route");
      network_.Between(node, PickPeer(node)).noisy_until = end;
  }
}

void Cluster::Crash(int node, Duration length) {
  if (!workers_[node]) return;
  context_.Note(node, "fault: crash");
  Trouble(node, length);
  workers_[node].reset();
  context_.clock.After(length, [this, node] { Start(node); });
}

void Cluster::Freeze(int node, Duration length) {
  if (!workers_[node] || workers_[node]->frozen()) return;
  context_.Note(node, "fault: freeze");
  Trouble(node, length);
  workers_[node]->process()->Freeze();
  context_.clock.After(
      length, [this, weak = std::weak_ptr(workers_[node]->process())] {
        if (const std::shared_ptr<Process> process = weak.lock()) {
          process->Thaw([this] { return context_.Jitter(); });
        }
      });
}

// From one peer, or from all.
void Cluster::Partition(int node, Duration length) {
  context_.Note(node, "fault: partition");
  const bool from_all = context_.random.OneIn(3);
  const int peer = PickPeer(node);
  const int router = context_.deployment.router();
  for (int other = 0; other <= router; ++other) {
    if (!from_all && other != peer) continue;
    Time& until = network_.Between(node, other).cut_until;
    until = std::max(until, context_.clock.now() + length);
  }
  if (from_all || peer == router) Trouble(node, length);
}

void Cluster::BreakStream() {
  const auto method = static_cast<Method>(
      context_.random.Between(0, static_cast<int32_t>(Method::kCompute)));
  const std::optional<Network::Ends> ends = network_.Break(method);
  if (!ends) return;
  context_.Note(ends->server, "fault: broken stream");
  if (ends->client == context_.deployment.router()) Trouble(ends->server, 0us);
}

// Only these two have a timeout of their own. The others rely on pings, and so
// go silent only in a partition.
void Cluster::SilenceStream() {
  const bool status = context_.random.OneIn(4);
  const std::optional<Network::Ends> ends =
      network_.Silence(status ? Method::kWatchStatus : Method::kCompute);
  if (!ends) return;
  context_.Note(ends->server, "fault: silent stream");
  if (status) Trouble(ends->server, kSilenceTimeout);
}

void Cluster::Trouble(int node, Duration length) {
  Time& until = troubled_until_[node];
  until = std::max(until, context_.clock.now() + length + kRediscovery);
  faults_end_ = std::max(faults_end_, until);
}

// The router, or more often a worker of the other role.
int Cluster::PickPeer(int node) {
  const Deployment& deployment = context_.deployment;
  Random& random = context_.random;
  if (random.OneIn(4)) return deployment.router();
  return deployment.IsPrefill(node)
             ? random.Between(deployment.prefill_workers,
                              deployment.workers() - 1)
             : random.Between(0, deployment.prefill_workers - 1);
}

}  // namespace baton::simulation
