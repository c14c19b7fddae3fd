#include "worker/membership.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/addresses.h"
#include "common/flags.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/status.h"
#include "engine/build_id.h"
#include "engine/parallel/agreement.h"
#include "group/group.h"

namespace baton {
namespace {

using kernels::DeviceKind;

int RanksOnHost(const WorkerOptions& options) {
  return std::max(1, options.engine.parallelism.ranks / options.group_hosts);
}

group::GroupOptions PlaceOf(const WorkerOptions& options) {
  return {.size = options.engine.parallelism.ranks,
          .hosts = options.group_hosts,
          .host_index = options.group_index,
          .listen_host = options.host,
          .leader_host = options.group_leader,
          .port = options.group_port};
}

absl::Status CheckHosts(const WorkerOptions& options) {
  const int ranks = options.engine.parallelism.ranks;
  if (ranks % options.group_hosts != 0) {
    return InvalidArgument("--tp {} is not a multiple of --group-hosts {}",
                           ranks, options.group_hosts);
  }
  if (options.group_index >= options.group_hosts) {
    return InvalidArgument("--group-index {} is not below --group-hosts {}",
                           options.group_index, options.group_hosts);
  }
  if (options.group_index > 0 && options.group_leader.empty()) {
    return InvalidArgument("--group-index {} needs --group-leader",
                           options.group_index);
  }
  if (options.group_hosts > 1 && options.on_loopback() &&
      !options.group_leader.empty() && !IsLoopback(options.group_leader)) {
    return InvalidArgument(
        "--group-hosts {} needs a --host that other hosts can reach, not {}",
        options.group_hosts, options.host);
  }
  return absl::OkStatus();
}

// For each of this host's ranks. The CPU counts as one device, number 0.
absl::StatusOr<std::vector<int>> DevicesOfHost(const WorkerOptions& options,
                                               DeviceKind kind, int visible) {
  const int ranks = RanksOnHost(options);
  std::vector<int> gpus(ranks);
  if (kind == DeviceKind::kCpu) {
    if (options.gpus.empty()) return gpus;
    return InvalidArgument("--gpus was given, but the worker runs on the CPU");
  }
  if (options.gpus.empty()) {
    std::iota(gpus.begin(), gpus.end(), options.gpu);
    if (ranks == 1 || gpus.back() < visible) return gpus;
    return FailedPrecondition(
        "too few GPUs: this host's {} ranks need numbers {} to {}, and it has "
        "{}. To let ranks take turns on a GPU, which is slow, name it more "
        "than once in --gpus",
        ranks, gpus.front(), gpus.back(), visible);
  }
  if (std::ssize(options.gpus) != ranks) {
    return InvalidArgument("--gpus has {} entries, for this host's {} ranks",
                           options.gpus.size(), ranks);
  }
  for (int i = 0; i < ranks; ++i) {
    if (!absl::SimpleAtoi(options.gpus[i], &gpus[i]) || gpus[i] < 0 ||
        gpus[i] >= visible) {
      return InvalidArgument(
          "--gpus: '{}' is not a GPU; they are numbered 0 to {}",
          options.gpus[i], visible - 1);
    }
  }
  return gpus;
}

// Whatever shapes a step, a page or a collective.
group::Settings SettingsOf(v1::WorkerRole role, const WorkerOptions& options,
                           const Plan& plan, DeviceKind device) {
  const EngineOptions& engine = options.engine;
  group::Settings settings = {
      {"release", Version()},
      {"build", BuildId()},
      {"role", role == v1::WORKER_ROLE_PREFILL ? "prefill" : "decode"},
      {"--device", device == DeviceKind::kCuda ? "cuda" : "cpu"},
      {"parallel sizes", plan.shard.parallelism.Describe()},
      {"--collectives", options.collectives},
      {"--transport", options.transport},
      {"--dtype", std::string(NameOf(plan.dtype))},
      {"--kv-dtype", engine.kv_dtype},
      {"--quantize", engine.quantize},
      {"--draft", std::string(NameOf(plan.draft.kind))},
      {"--draft-tokens", std::to_string(plan.draft.tokens)},
      {"--draft-budget", engine.draft_budget}};
  for (const auto& fields : {plan.config.Arithmetic(), plan.draft.Arithmetic()})
    settings.insert(settings.end(), fields.begin(), fields.end());
  for (const auto& [flag, value] : {std::pair("--page-size", engine.page_size),
                                    {"--kv-pages", engine.kv_pages},
                                    {"--host-cache-mib", engine.host_cache_mib},
                                    {"--chunk-tokens", plan.chunk_tokens},
                                    {"--max-running", plan.max_running},
                                    {"--max-context", plan.max_context}}) {
    settings.emplace_back(flag, std::to_string(value));
  }
  return settings;
}

}  // namespace

int32_t RankOf(const WorkerOptions& options) {
  return group::RankOf(PlaceOf(options));
}

bool IsFirstOnHost(const WorkerOptions& options) {
  return RankOf(options) % RanksOnHost(options) == 0;
}

absl::StatusOr<Membership> Membership::Join(v1::WorkerRole role,
                                            const WorkerOptions& options,
                                            uint64_t incarnation) {
  BATON_RETURN_IF_ERROR(CheckHosts(options));
  Membership member{.incarnation = incarnation};
  const int visible =
      options.engine.device == "cpu" ? 0 : kernels::CountCudaDevices();
  BATON_ASSIGN_OR_RETURN(member.device, ChooseDevice(options.engine, visible));
  BATON_ASSIGN_OR_RETURN(
      member.plan, MakePlan(options.model, options.engine, member.device));
  BATON_ASSIGN_OR_RETURN(const std::vector<int> gpus,
                         DevicesOfHost(options, member.device, visible));
  const int32_t rank = member.plan.shard.rank = RankOf(options);
  member.gpu = gpus[rank % gpus.size()];
  member.sharers = static_cast<int>(std::ranges::count(gpus, member.gpu));
  if (options.engine.parallelism.ranks == 1) return member;

  group::GroupOptions joining = PlaceOf(options);
  joining.secret = WorkerSecret();
  joining.settings = SettingsOf(role, options, member.plan, member.device);
  BATON_ASSIGN_OR_RETURN(joining.command, group::OwnCommandLine());
  if (member.device == DeviceKind::kCuda &&
      std::set(gpus.begin(), gpus.end()).size() < gpus.size()) {
    joining.environment = group::SharedGpuEnvironment;
    if (IsFirstOnHost(options))
      LogWarning("ranks take turns on a GPU, which is slow");
  }
  BATON_ASSIGN_OR_RETURN(member.group, group::Group::Join(joining));
  BATON_ASSIGN_OR_RETURN(member.pids,
                         ValuesOfAll(member.group.get(), getpid()));
  BATON_ASSIGN_OR_RETURN(
      const std::vector<int64_t> incarnations,
      ValuesOfAll(member.group.get(), static_cast<int64_t>(incarnation)));
  member.incarnation = static_cast<uint64_t>(incarnations.front());
  return member;
}

}  // namespace baton
