#include "kvtransfer/ucx/context.h"

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <set>
#include <sstream>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace baton::kvtransfer {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollAfterWork(2);
// Not every transport can wake a sleeper; these bound what that costs.
constexpr int kBusySleepMs = 1;
constexpr int kIdleSleepMs = 200;

// The operator's own UCX_ variable wins.
absl::Status SetDefault(ucp_config_t* config, const char* name,
                        const char* value) {
  if (std::getenv(("UCX_" + std::string(name)).c_str()) != nullptr) {
    return absl::OkStatus();
  }
  return FromUcx(ucp_config_modify(config, name, value), name);
}

// UCX warns of a setting for a transport that it is not using.
bool MayUse(std::initializer_list<std::string_view> names) {
  const char* variable = std::getenv("UCX_TLS");
  const std::string_view list = variable == nullptr ? "all" : variable;
  const bool listed = std::ranges::any_of(names, [&](std::string_view name) {
    return fmt::format(",{},", list.substr(list.starts_with('^') ? 1 : 0))
               .find(fmt::format(",{},", name)) != std::string::npos;
  });
  return list == "all" || listed != list.starts_with('^');
}

// UCX tells them only in its printout, in lines like
// "#      resource 1  :  md 1  dev 1  flags -- tcp/lo".
std::vector<std::string> TransportsOf(ucp_context_h context) {
  char* text = nullptr;
  size_t size = 0;
  std::FILE* stream = open_memstream(&text, &size);
  if (stream == nullptr) return {};
  ucp_context_print_info(context, stream);
  std::fclose(stream);
  std::istringstream lines(std::string(text, size));
  std::free(text);

  std::set<std::string> names;
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" resource ") == std::string::npos) continue;
    const std::string resource = line.substr(line.rfind(' ') + 1);
    names.insert(resource.substr(0, resource.find('/')));
  }
  return {names.begin(), names.end()};
}

}  // namespace

absl::Status FromUcx(ucs_status_t status, const char* action) {
  if (status == UCS_OK) return absl::OkStatus();
  return Unavailable("UCX: {}: {}", action, ucs_status_string(status));
}

absl::StatusOr<std::unique_ptr<UcxContext>> UcxContext::Open(
    kernels::Device& device, bool loopback_only) {
  device.BindThread();
  std::unique_ptr<UcxContext> context(new UcxContext);
  BATON_RETURN_IF_ERROR(context->Initialize(
      device.info().kind == kernels::DeviceKind::kCuda, loopback_only));
  context->thread_ = std::thread([self = context.get(), &device] {
    device.BindThread();
    self->Progress();
  });
  return context;
}

UcxContext::~UcxContext() {
  if (thread_.joinable()) {
    {
      const absl::MutexLock lock(&mutex_);
      stopping_ = true;
    }
    ucp_worker_signal(worker_);
    thread_.join();
  }
  if (worker_ != nullptr) ucp_worker_destroy(worker_);
  for (ucp_mem_h handle : registrations_) ucp_mem_unmap(context_, handle);
  if (context_ != nullptr) ucp_cleanup(context_);
}

absl::Status UcxContext::Initialize(bool on_gpu, bool loopback_only) {
  ucp_config_t* config = nullptr;
  BATON_RETURN_IF_ERROR(FromUcx(ucp_config_read(nullptr, nullptr, &config),
                                "reading UCX_ variables"));
  const absl::Cleanup release = [config] { ucp_config_release(config); };
  if (loopback_only)
    BATON_RETURN_IF_ERROR(SetDefault(config, "NET_DEVICES", "lo"));
  if (MayUse({"sm", "shm", "mm", "posix", "sysv"})) {
    // Without this, asking to hear of a peer's death rules out shared memory.
    BATON_RETURN_IF_ERROR(SetDefault(config, "MM_ERROR_HANDLING", "y"));
  }
  if (on_gpu && MayUse({"cuda", "cuda_ipc"})) {
    // Without this, UCX offers no read between GPUs that have no NVLink.
    BATON_RETURN_IF_ERROR(
        SetDefault(config, "CUDA_IPC_ENABLE_GET_ZCOPY", "on"));
  }
  if (on_gpu) {
    // UCX's cache would keep a dead peer's pool mapped, and so allocated, for
    // good. Without it a mapping lasts as long as the key that holds it.
    BATON_RETURN_IF_ERROR(SetDefault(config, "CUDA_IPC_CACHE", "n"));
  }

  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP};
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_init(&params, config, &context_), "starting"));
  transports_ = TransportsOf(context_);
  ucp_context_attr_t abilities{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  BATON_RETURN_IF_ERROR(FromUcx(ucp_context_query(context_, &abilities),
                                "asking for memory types"));
  reaches_gpus_ =
      (abilities.memory_types & (uint64_t{1} << UCS_MEMORY_TYPE_CUDA)) != 0;

  const ucp_worker_params_t worker_params{
      .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_worker_create(context_, &worker_params, &worker_),
              "creating a worker"));
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_worker_get_efd(worker_, &events_fd_), "asking for wake-ups"));
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  BATON_RETURN_IF_ERROR(FromUcx(ucp_worker_query(worker_, &attributes),
                                "asking for our address"));
  address_.assign(reinterpret_cast<const char*>(attributes.address),
                  attributes.address_length);
  ucp_worker_release_address(worker_, attributes.address);
  return absl::OkStatus();
}

absl::StatusOr<UcxContext::Registration> UcxContext::Register(void* base,
                                                              size_t bytes,
                                                              bool on_gpu) {
  const ucp_mem_map_params_t params{
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                    UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
      .address = base,
      .length = bytes,
      .memory_type = on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
  Registration result{.base = base};
  result.for_peers.set_address(reinterpret_cast<uintptr_t>(base));
  ucs_status_t status = UCS_OK;
  Run([&] {
    status = ucp_mem_map(context_, &params, &result.handle);
    if (status != UCS_OK) return;
    registrations_.push_back(result.handle);
    void* key = nullptr;
    size_t key_bytes = 0;
    status = ucp_rkey_pack(context_, result.handle, &key, &key_bytes);
    if (status != UCS_OK) return;
    result.for_peers.set_key(key, key_bytes);
    ucp_rkey_buffer_release(key);
  });
  BATON_RETURN_IF_ERROR(FromUcx(status, "registering memory"));
  return result;
}

void UcxContext::Run(const std::function<void()>& task) {
  const auto packaged =
      std::make_shared<std::packaged_task<void()>>(std::cref(task));
  std::future<void> done = packaged->get_future();
  {
    const absl::MutexLock lock(&mutex_);
    tasks_.emplace_back([packaged] { (*packaged)(); });
  }
  ucp_worker_signal(worker_);  // The one call that UCX allows from any thread.
  done.get();
}

void UcxContext::Progress() {
  Clock::time_point last_work;
  for (bool stopping = false; !stopping;) {
    std::vector<std::function<void()>> tasks;
    {
      const absl::MutexLock lock(&mutex_);
      tasks.swap(tasks_);
      stopping = stopping_;
    }
    for (const auto& task : tasks) task();
    if (ucp_worker_progress(worker_) != 0 || !tasks.empty()) {
      last_work = Clock::now();
    } else if (reads_ > 0 && Clock::now() - last_work < kPollAfterWork) {
      std::this_thread::yield();
    } else if (!stopping && ucp_worker_arm(worker_) == UCS_OK) {
      // Arming fails if a signal came since the tasks were taken.
      pollfd events{.fd = events_fd_, .events = POLLIN};
      poll(&events, 1, reads_ > 0 ? kBusySleepMs : kIdleSleepMs);
    }
  }
}

}  // namespace baton::kvtransfer
