// The flags of baton-prefill and baton-decode.
#ifndef BATON_WORKER_OPTIONS_H_
#define BATON_WORKER_OPTIONS_H_

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/flags.h"
#include "engine/options.h"

namespace baton {

struct WorkerOptions {
  std::string model;
  std::string id;
  std::string host = "127.0.0.1";
  int port = 0;
  int metrics_port = -1;  // None.
  std::string advertise_address;
  std::string ucx_port_range;
  bool allow_unauthenticated = false;
  std::string log_format = "text";
  int gpu = 0;
  std::vector<std::string> gpus;  // One for each of this host's ranks.
  std::string collectives = "auto";
  int group_hosts = 1;
  int group_index = 0;
  std::string group_leader;
  int group_port = 29500;
  double memory_fraction = 0;  // 0: the device's default.
  double transfer_timeout_seconds = 30;
  double drain_timeout_seconds = 30;
  double step_timeout_seconds = 0;  // 0: the device's default.
  std::string transport = "ucx";
  // Decode only; it adds their flags.
  int local_prefill_tokens = -1;  // -1: the device's default.
  std::string required_link;
  EngineOptions engine;

  bool on_loopback() const;
  // Whether it may listen on `host` with the secret that it has, or has not.
  absl::Status CheckAccess() const;
  std::chrono::milliseconds transfer_timeout() const;
  std::chrono::milliseconds drain_timeout() const;
  std::chrono::milliseconds step_timeout(bool on_gpu) const;
  int local_prefill_limit(bool on_gpu) const;
};

// Each may also come from the environment, as may those added later.
void AddWorkerFlags(Flags& flags, WorkerOptions& options);

}  // namespace baton

#endif  // BATON_WORKER_OPTIONS_H_
