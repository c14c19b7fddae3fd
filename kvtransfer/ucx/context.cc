#include "kvtransfer/ucx/context.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <sstream>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace baton::kvtransfer {
namespace {

// The operator's own UCX_ variable wins. UCX knows no setting of a transport
// that it was built without, and then none is needed.
absl::Status SetDefault(ucp_config_t* config, const char* name,
                        const char* value) {
  if (std::getenv(("UCX_" + std::string(name)).c_str()) != nullptr) {
    return absl::OkStatus();
  }
  const ucs_status_t status = ucp_config_modify(config, name, value);
  const bool unknown =
      status == UCS_ERR_INVALID_PARAM || status == UCS_ERR_NO_ELEM;
  return FromUcx(unknown ? UCS_OK : status, name);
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
  std::unique_ptr<UcxContext> context(new UcxContext(device));
  BATON_RETURN_IF_ERROR(context->Initialize(
      device.info().kind == kernels::DeviceKind::kCuda, loopback_only));
  return context;
}

UcxContext::~UcxContext() {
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
    // A dead peer's pool stays allocated while it is mapped here. UCX 1.22.0
    // unmaps it with the endpoint; its successors do so with the key, and only
    // if their cache is off.
    BATON_RETURN_IF_ERROR(SetDefault(config, "CUDA_IPC_CACHE", "n"));
  }

  const ucp_params_t params{
      .field_mask =
          UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
      .mt_workers_shared = 1};
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_init(&params, config, &context_), "starting"));
  transports_ = TransportsOf(context_);
  ucp_context_attr_t abilities{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  BATON_RETURN_IF_ERROR(FromUcx(ucp_context_query(context_, &abilities),
                                "asking for memory types"));
  reaches_gpus_ =
      (abilities.memory_types & (uint64_t{1} << UCS_MEMORY_TYPE_CUDA)) != 0;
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
  device_.BindThread();
  const absl::MutexLock lock(&mutex_);
  BATON_RETURN_IF_ERROR(FromUcx(ucp_mem_map(context_, &params, &result.handle),
                                "registering memory"));
  registrations_.push_back(result.handle);
  if (!on_gpu) {
    host_memory_.push_back(
        {{static_cast<std::byte*>(base), bytes}, result.handle});
  }
  void* key = nullptr;
  size_t key_bytes = 0;
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_rkey_pack(context_, result.handle, &key, &key_bytes),
              "packing a key"));
  result.for_peers.set_key(key, key_bytes);
  ucp_rkey_buffer_release(key);
  return result;
}

UcxContext::Range UcxContext::HostMemory(uint64_t address, uint64_t bytes) {
  const absl::MutexLock lock(&mutex_);
  for (const auto& [memory, handle] : host_memory_) {
    const uint64_t offset =
        address - reinterpret_cast<uintptr_t>(memory.data());
    if (offset <= memory.size() && bytes <= memory.size() - offset) {
      return {memory.subspan(offset, bytes), handle};
    }
  }
  return {};
}

}  // namespace baton::kvtransfer
