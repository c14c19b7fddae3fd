// Times an all-reduce through each path, on whatever links the ranks have.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string>
#include <vector>

#include "common/addresses.h"
#include "common/flags.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/status.h"
#include "group/group.h"
#include "group/wire.h"
#include "kernels/communicator.h"

namespace baton::group {
namespace {

using kernels::Communicator;
using kernels::Device;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::minutes kPatience(2);
constexpr int kCallsInGraph = 8;

struct Options {
  GroupOptions group{.size = 2, .port = 29500};
  std::string device = "auto";
  int hidden = 7168;
  int most_rows = 4096;
  double seconds = 0.2;
};

absl::Status Finish(Device& device) {
  if (device.Record()->Wait(kPatience) == kernels::Event::State::kDone) {
    return absl::OkStatus();
  }
  return Internal("{} failed: {}", device.info().name, device.error());
}

// Small whole numbers, whose sums bfloat16 holds exactly.
absl::Status CheckSums(Device& device, Communicator& ranks,
                       const kernels::Rows& x) {
  const auto value = [](int32_t rank, size_t i) {
    return static_cast<float>((i + rank) % 5) - 2;
  };
  const size_t count = static_cast<size_t>(x.rows) * x.cols;
  const kernels::Buffer host = device.AllocateHost(count * sizeof(uint16_t));
  if (!host) return ResourceExhausted("out of host memory");
  auto* bits = static_cast<uint16_t*>(host.get());
  for (size_t i = 0; i < count; ++i) {
    bits[i] = kernels::FloatToBFloat16(value(ranks.rank(), i));
  }
  device.Upload(bits, x.data, count * sizeof(uint16_t));
  ranks.AllReduce(x);
  device.Download(x.data, bits, count * sizeof(uint16_t));
  BATON_RETURN_IF_ERROR(Finish(device));
  for (size_t i = 0; i < count; ++i) {
    float sum = 0;
    for (int32_t rank = 0; rank < ranks.size(); ++rank) sum += value(rank, i);
    if (kernels::BFloat16ToFloat(bits[i]) != sum) {
      return DataLoss("element {} of {} rows has a wrong sum", i, x.rows);
    }
  }
  return absl::OkStatus();
}

// Doubles the launches until rank 0 finds that they take long enough.
absl::StatusOr<double> SecondsPerCall(Group& group, Device& device,
                                      kernels::Graph& graph, double least) {
  for (int launches = 1;; launches *= 2) {
    graph.Launch();  // After this the ranks are in step.
    BATON_RETURN_IF_ERROR(Finish(device));
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < launches; ++i) graph.Launch();
    BATON_RETURN_IF_ERROR(Finish(device));
    double took = std::chrono::duration<double>(Clock::now() - start).count();
    BATON_ASSIGN_OR_RETURN(const auto all,
                           group.Gather(Encode(took), kPatience));
    BATON_CHECK(Decode(all[0], took));
    if (took >= least) return took / (launches * kCallsInGraph);
  }
}

absl::Status Measure(const Options& options, Group& group, Device& device,
                     Communicator& ranks) {
  for (int rows = 1; rows <= options.most_rows; rows *= 4) {
    const size_t bytes = sizeof(uint16_t) * rows * options.hidden;
    const kernels::Buffer memory = device.Allocate(bytes);
    if (!memory) return ResourceExhausted("out of device memory");
    const kernels::Rows x{memory.get(), kernels::DType::kBFloat16, rows,
                          options.hidden, options.hidden};
    BATON_RETURN_IF_ERROR(CheckSums(device, ranks, x));
    const std::unique_ptr<kernels::Graph> graph = device.Capture([&] {
      for (int i = 0; i < kCallsInGraph; ++i) ranks.AllReduce(x);
    });
    if (!graph) return Internal("{}", device.error());
    BATON_ASSIGN_OR_RETURN(
        const double seconds,
        SecondsPerCall(group, device, *graph, options.seconds));
    if (!group.leads()) continue;
    // What the best algorithm must send, as nccl-tests counts it.
    const double bus =
        2.0 * static_cast<double>(bytes) * (group.size() - 1) / group.size();
    fmt::print("  {:5} rows {:9} KiB {:10.1f} us {:8.2f} GB/s\n", rows,
               bytes >> 10, seconds * 1e6, bus / seconds / 1e9);
  }
  return absl::OkStatus();
}

absl::Status MeasurePaths(const Options& options, Group& group, int gpus) {
  const int local = group.rank() % (group.size() / options.group.hosts);
  std::string error;
  const std::unique_ptr<Device> device =
      gpus == 0 ? kernels::OpenCpuDevice(1)
                : kernels::OpenCudaDevice(local % gpus, error);
  if (!device) return FailedPrecondition("{}", error);
  for (const char* name : {"one-shot", "two-shot", "fallback"}) {
    const std::unique_ptr<Communicator> ranks = Communicator::Join(
        *device, group.peers(), {*kernels::ParseCollectivePath(name)}, error);
    if (group.leads()) {
      fmt::print(
          "{} ranks on {}, {}\n", group.size(), device->info().name,
          ranks ? ranks->Describe() : fmt::format("no {}: {}", name, error));
    }
    if (ranks) BATON_RETURN_IF_ERROR(Measure(options, group, *device, *ranks));
  }
  return group.Gather("", kPatience).status();
}

absl::Status Run(Options& options) {
  const int gpus = options.device == "cpu" ? 0 : kernels::CountCudaDevices();
  if (options.device == "cuda" && gpus == 0) {
    return FailedPrecondition("--device cuda: no usable GPU");
  }
  GroupOptions& joining = options.group;
  joining.secret = WorkerSecret();
  if (joining.secret.empty()) {
    BATON_RETURN_IF_ERROR(
        RequireLoopback(joining.listen_host, "set BATON_WORKER_SECRET"));
  }
  joining.settings = {{"release", Version()},
                      {"device", gpus > 0 ? "cuda" : "cpu"},
                      {"--hidden", std::to_string(options.hidden)},
                      {"--rows", std::to_string(options.most_rows)}};
  BATON_ASSIGN_OR_RETURN(joining.command, OwnCommandLine());
  if (gpus > 0 && joining.size / joining.hosts > gpus) {
    joining.environment = SharedGpuEnvironment;
    if (RankOf(joining) == 0) {
      LogWarning(
          "ranks share a GPU by turns: these times say nothing of links");
    }
  }
  BATON_ASSIGN_OR_RETURN(const std::unique_ptr<Group> group,
                         Group::Join(joining));
  absl::Status status = MeasurePaths(options, *group, gpus);
  if (!status.ok()) group->Fail(status);
  if (!group->leads()) group->status(kPatience).IgnoreError();
  return status;
}

}  // namespace
}  // namespace baton::group

int main(int argc, char** argv) {
  baton::group::Options options;
  baton::group::GroupOptions& group = options.group;
  baton::Flags flags("baton-collectives-bench",
                     "Checks and times an all-reduce through each path.");
  flags.Add("--ranks", group.size, 2, baton::kernels::kMaxRanks,
            "On all hosts together, one for each GPU");
  flags.AddChoice("--device", options.device, {"auto", "cpu", "cuda"},
                  "Where the rows lie");
  flags.Add("--hidden", options.hidden, 8, 1 << 20, "Elements in a row");
  flags.Add("--rows", options.most_rows, 1, 1 << 16, "In the largest message");
  flags.Add("--seconds", options.seconds, 0.0, 60.0, "To time each size for");
  flags.Add("--group-hosts", group.hosts, 1, baton::kernels::kMaxRanks,
            "Hosts, on each of which this is run");
  flags.Add("--group-index", group.host_index, 0, baton::kernels::kMaxRanks,
            "This host's number, from 0");
  flags.Add("--group-leader", group.leader_host, "The name of host 0");
  flags.Add("--group-port", group.port, 1, 65535, "Where host 0 listens");
  flags.Add("--host", group.listen_host, "The address that host 0 listens on");
  if (const auto exit_code = flags.Parse(argc, argv)) return *exit_code;

  baton::InitLogging(fmt::format("rank-{}", RankOf(group)));
  const absl::Status status = Run(options);
  if (!status.ok()) baton::LogError("{}", baton::MessageOf(status));
  return status.ok() ? 0 : 1;
}
