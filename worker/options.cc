#include "worker/options.h"

#include "common/addresses.h"
#include "common/log_format.h"
#include "common/secret.h"
#include "kernels/collective_ops.h"

namespace baton {
namespace {

std::chrono::milliseconds FromSeconds(double seconds) {
  return std::chrono::round<std::chrono::milliseconds>(
      std::chrono::duration<double>(seconds));
}

}  // namespace

bool WorkerOptions::on_loopback() const { return IsLoopback(host); }

absl::Status WorkerOptions::CheckAccess() const {
  if (!WorkerSecret().empty() || allow_unauthenticated) {
    return CheckSecret(WorkerSecret(), kWorkerSecretVariable);
  }
  return RequireLoopback(
      host,
      "set BATON_WORKER_SECRET to the same value for every router and worker");
}

std::chrono::milliseconds WorkerOptions::transfer_timeout() const {
  return FromSeconds(transfer_timeout_seconds);
}

std::chrono::milliseconds WorkerOptions::drain_timeout() const {
  return FromSeconds(drain_timeout_seconds);
}

std::chrono::milliseconds WorkerOptions::step_timeout(bool on_gpu) const {
  const double by_default = on_gpu ? 60 : 600;
  return FromSeconds(step_timeout_seconds > 0 ? step_timeout_seconds
                                              : by_default);
}

// On a GPU so few rows cost a step little more than reading the weights does,
// and less than a hand-off takes. A CPU pays for every row, and a group may
// round otherwise than its prefill workers.
int WorkerOptions::local_prefill_limit(bool on_gpu) const {
  if (local_prefill_tokens >= 0) return local_prefill_tokens;
  return on_gpu && engine.parallelism.ranks == 1 ? 128 : 0;
}

void AddWorkerFlags(Flags& flags, WorkerOptions& options) {
  constexpr double kDay = 86400;
  flags.ReadEnvironment();
  flags.AddRequired("--model", options.model, "A Hugging Face model folder");
  flags.Add("--id", options.id, "This worker's name in logs and status");
  flags.Add("--host", options.host, "The address to listen on");
  flags.Add("--port", options.port, 0, 65535,
            "The gRPC port; 0 picks a free one");
  flags.Add("--metrics-port", options.metrics_port, 0, 65535,
            "Serve /metrics over HTTP on this port; 0 picks a free one");
  flags.Add("--advertise-address", options.advertise_address,
            "This machine's IP address on the network that is to carry pages "
            "[any]");
  flags.Add("--ucx-port-range", options.ucx_port_range,
            "FIRST-LAST: the TCP ports for UCX, one for each link [any]");
  flags.AddSwitch(kAllowUnauthenticatedFlag, options.allow_unauthenticated,
                  "Listen beyond loopback without BATON_WORKER_SECRET");
  AddLogFormatFlag(flags, options.log_format);
  flags.Add("--gpu", options.gpu, 0, 1023,
            "Which of the visible GPUs to use; further ranks take the next");
  flags.AddList("--gpus", options.gpus,
                "Instead, a GPU for each of this host's ranks");
  flags.AddChoice("--collectives", options.collectives,
                  {"auto", "one-shot", "two-shot", "nccl"},
                  "How ranks exchange activations");
  flags.Add("--group-hosts", options.group_hosts, 1, kernels::kMaxRanks,
            "Hosts that share the ranks equally; start this on each");
  flags.Add("--group-index", options.group_index, 0, kernels::kMaxRanks - 1,
            "This host's number among them, from 0");
  flags.Add("--group-leader", options.group_leader, "The name of host 0");
  flags.Add("--group-port", options.group_port, 1, 65535,
            "Where host 0 listens for the other hosts' ranks");
  flags.Add("--memory-fraction", options.memory_fraction, 1e-4, 1,
            "Each rank's share of its device's memory, without --kv-pages "
            "[0.9 of a GPU or 0.25 on the CPU, among the ranks on it]");
  flags.Add("--transfer-timeout", options.transfer_timeout_seconds, 1, kDay,
            "Seconds that a peer may be silent during a hand-off");
  flags.Add("--drain-timeout", options.drain_timeout_seconds, 0, kDay,
            "Seconds to let requests finish after SIGTERM");
  flags.Add(
      "--step-timeout", options.step_timeout_seconds, 0.1, kDay,
      "Exit if a step takes this many seconds [60 on a GPU, 600 on the CPU]");
  flags.AddChoice("--transport", options.transport, {"ucx", "nccl"},
                  "What moves pages between workers");
  AddEngineFlags(flags, options.engine);
}

}  // namespace baton
