#include "kvtransfer/ucx/context.h"

#include <poll.h>

#include <chrono>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace baton::kvtransfer {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollAfterWork(5);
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

}  // namespace

absl::Status FromUcx(ucs_status_t status, const char* action) {
  if (status == UCS_OK) return absl::OkStatus();
  return Unavailable("UCX: {}: {}", action, ucs_status_string(status));
}

absl::StatusOr<std::unique_ptr<UcxContext>> UcxContext::Open(
    const Pool& pool, kernels::Device& device, bool loopback_only) {
  const bool on_gpu = device.info().kind == kernels::DeviceKind::kCuda;
  device.BindThread();
  std::unique_ptr<UcxContext> context(new UcxContext(pool));
  BATON_RETURN_IF_ERROR(context->Initialize(on_gpu, loopback_only));
  BATON_RETURN_IF_ERROR(context->Register(on_gpu));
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
  if (registration_ != nullptr) ucp_mem_unmap(context_, registration_);
  if (context_ != nullptr) ucp_cleanup(context_);
}

absl::Status UcxContext::Initialize(bool on_gpu, bool loopback_only) {
  ucp_config_t* config = nullptr;
  BATON_RETURN_IF_ERROR(FromUcx(ucp_config_read(nullptr, nullptr, &config),
                                "reading UCX_ variables"));
  const absl::Cleanup release = [config] { ucp_config_release(config); };
  if (loopback_only) {
    BATON_RETURN_IF_ERROR(SetDefault(config, "NET_DEVICES", "lo"));
  }
  // Without this, asking to hear of a peer's death rules out shared memory.
  BATON_RETURN_IF_ERROR(SetDefault(config, "MM_ERROR_HANDLING", "y"));
  if (on_gpu) {
    // Without this, a read between GPUs that have no NVLink goes through the
    // host, a thousand times slower.
    BATON_RETURN_IF_ERROR(
        SetDefault(config, "CUDA_IPC_ENABLE_GET_ZCOPY", "on"));
  }

  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP};
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_init(&params, config, &context_), "starting"));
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
  access_.set_ucx_address(attributes.address, attributes.address_length);
  ucp_worker_release_address(worker_, attributes.address);
  return absl::OkStatus();
}

absl::Status UcxContext::Register(bool on_gpu) {
  const ucs_memory_type_t type =
      on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
  ucp_context_attr_t attributes{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  BATON_RETURN_IF_ERROR(FromUcx(ucp_context_query(context_, &attributes),
                                "asking for memory types"));
  if ((attributes.memory_types & (uint64_t{1} << type)) == 0) {
    return FailedPrecondition(
        "UCX {} cannot reach GPU memory: it was built without CUDA, or UCX_TLS "
        "leaves out cuda_copy",
        ucp_get_version_string());
  }

  const ucp_mem_map_params_t params{
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                    UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
      .address = pool_.base,
      .length = static_cast<size_t>(pool_.page_bytes) * (pool_.pages + 1),
      .memory_type = type};
  BATON_RETURN_IF_ERROR(FromUcx(ucp_mem_map(context_, &params, &registration_),
                                "registering the pool"));
  void* key = nullptr;
  size_t key_bytes = 0;
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_rkey_pack(context_, registration_, &key, &key_bytes),
              "packing the pool's key"));
  access_.set_ucx_key(key, key_bytes);
  ucp_rkey_buffer_release(key);
  access_.set_base(reinterpret_cast<uintptr_t>(pool_.base));
  access_.set_pages(pool_.pages);
  return absl::OkStatus();
}

void UcxContext::Post(std::function<void()> task) {
  {
    const absl::MutexLock lock(&mutex_);
    tasks_.push_back(std::move(task));
  }
  ucp_worker_signal(worker_);  // The one call that UCX allows from any thread.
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
