#include "kvtransfer/ucx/endpoint.h"

#include <array>
#include <future>
#include <utility>

#include "common/status.h"

namespace baton::kvtransfer {
namespace {

// Closing an endpoint makes its reads call back at once; this is generous.
constexpr std::chrono::seconds kCloseDeadline(30);
// A peer has one pool, and two staging buffers for each link.
constexpr size_t kMostKeys = 3;

}  // namespace

// The reads of one call.
struct UcxEndpoint::Reads {
  static void OnRead(void* request, ucs_status_t status, void* self) {
    ucp_request_free(request);
    static_cast<Reads*>(self)->Finish(FromUcx(status, "reading pages"));
  }

  void Finish(const absl::Status& result) {
    status.Update(result);
    if (--unfinished > 0) return;
    context.CountReads(-1);
    // The caller may destroy this as soon as the value is set.
    std::promise<absl::Status>(std::move(done)).set_value(std::move(status));
  }

  UcxContext& context;
  int unfinished = 1;  // One stands for the posting itself.
  absl::Status status;
  std::promise<absl::Status> done;
};

absl::StatusOr<std::unique_ptr<UcxEndpoint>> UcxEndpoint::Open(
    UcxContext& context, const std::string& address) {
  if (address.empty()) return InvalidArgument("the peer gave no UCX address");
  std::unique_ptr<UcxEndpoint> endpoint(new UcxEndpoint(context));
  const ucp_ep_params_t params{
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(address.data()),
      .err_mode = UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {[](void* self, ucp_ep_h, ucs_status_t status) {
                        static_cast<UcxEndpoint*>(self)->failure_ = status;
                      },
                      endpoint.get()}};
  ucs_status_t status = UCS_OK;
  context.Run([&] {
    status = ucp_ep_create(context.worker(), &params, &endpoint->handle_);
  });
  BATON_RETURN_IF_ERROR(FromUcx(status, "connecting"));
  return endpoint;
}

UcxEndpoint::~UcxEndpoint() {
  context_.Run([&] {
    for (const auto& [packed, key] : keys_) ucp_rkey_destroy(key);
    Close();
  });
}

std::vector<std::string> UcxEndpoint::Transports() {
  std::vector<std::string> names;
  context_.Run([&] {
    std::array<ucp_transport_entry_t, 64> entries{};
    ucp_ep_attr_t attributes{
        .field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
        .transports = {entries.data(), entries.size(), sizeof(entries[0])}};
    if (handle_ == nullptr || ucp_ep_query(handle_, &attributes) != UCS_OK)
      return;
    for (const auto& entry :
         std::span(entries).first(attributes.transports.num_entries)) {
      names.emplace_back(entry.transport_name);
    }
  });
  return names;
}

void* UcxEndpoint::Map(const v1::UcxMemory& remote) {
  void* mapped = nullptr;
  context_.Run([&] {
    const absl::StatusOr<ucp_rkey_h> key = KeyTo(remote);
    if (!key.ok() || ucp_rkey_ptr(*key, remote.address(), &mapped) != UCS_OK) {
      mapped = nullptr;
    }
  });
  return mapped;
}

absl::Status UcxEndpoint::Read(const v1::UcxMemory& remote,
                               const UcxContext::Registration& local,
                               std::span<const ByteRun> runs,
                               absl::Time deadline) {
  Reads reads{.context = context_};
  std::future<absl::Status> done = reads.done.get_future();
  context_.Run([&] {
    context_.CountReads(1);
    reads.Finish(Start(remote, local, runs, reads));
  });
  if (done.wait_until(absl::ToChronoTime(deadline)) ==
      std::future_status::ready) {
    return done.get();
  }
  // A read cannot be cancelled, and its pages cannot be reused while it may
  // still land. Closing the endpoint ends it.
  context_.Run([&] { Close(); });
  BATON_CHECK(done.wait_for(kCloseDeadline) == std::future_status::ready);
  return DeadlineExceeded("the pages did not arrive within --transfer-timeout");
}

absl::StatusOr<ucp_rkey_h> UcxEndpoint::KeyTo(const v1::UcxMemory& remote) {
  BATON_RETURN_IF_ERROR(FromUcx(failure_, "the link failed"));
  if (const auto known = keys_.find(remote.key()); known != keys_.end()) {
    return known->second;
  }
  if (remote.key().empty() || keys_.size() == kMostKeys) {
    return InvalidArgument("the peer gave no UCX key, or too many");
  }
  ucp_rkey_h key = nullptr;
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_ep_rkey_unpack(handle_, remote.key().data(), &key),
              "unpacking the peer's key"));
  return keys_[remote.key()] = key;
}

absl::Status UcxEndpoint::Start(const v1::UcxMemory& remote,
                                const UcxContext::Registration& local,
                                std::span<const ByteRun> runs, Reads& reads) {
  BATON_ASSIGN_OR_RETURN(ucp_rkey_h key, KeyTo(remote));
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                   UCP_OP_ATTR_FIELD_USER_DATA |
                                                   UCP_OP_ATTR_FIELD_MEMH,
                                   .cb = {.send = Reads::OnRead},
                                   .user_data = &reads,
                                   .memh = local.handle};
  for (const ByteRun& run : runs) {
    ++reads.unfinished;
    void* request =
        ucp_get_nbx(handle_, static_cast<char*>(local.base) + run.destination,
                    run.bytes, remote.address() + run.source, key, &params);
    if (UCS_PTR_IS_PTR(request)) continue;
    --reads.unfinished;
    BATON_RETURN_IF_ERROR(FromUcx(UCS_PTR_STATUS(request), "reading pages"));
  }
  return absl::OkStatus();
}

// Does not wait for the peer. Reads in progress call back, with an error.
void UcxEndpoint::Close() {
  if (handle_ == nullptr) return;
  failure_ = UCS_ERR_CANCELED;
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = UCP_EP_CLOSE_FLAG_FORCE};
  void* request = ucp_ep_close_nbx(std::exchange(handle_, nullptr), &params);
  if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
}

}  // namespace baton::kvtransfer
