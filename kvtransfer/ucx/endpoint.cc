#include "kvtransfer/ucx/endpoint.h"

#include <algorithm>
#include <array>
#include <future>
#include <utility>

#include "absl/time/clock.h"
#include "common/status.h"
#include "kvtransfer/session.h"

namespace baton::kvtransfer {
namespace {

// Over shared memory UCX takes 20 s to notice a death; the session knows at
// once.
constexpr absl::Duration kSessionCheckInterval = absl::Milliseconds(20);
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
    endpoint.reading_.erase(this);
    endpoint.worker_->SetReading(!endpoint.reading_.empty());
    // The caller may destroy this as soon as the value is set.
    std::promise<absl::Status>(std::move(done)).set_value(std::move(status));
  }

  UcxEndpoint& endpoint;
  int unfinished = 1;  // One stands for the posting itself.
  absl::Status status;
  std::promise<absl::Status> done;
};

absl::StatusOr<std::unique_ptr<UcxEndpoint>> UcxEndpoint::Open(
    UcxContext& context, Session& session, const v1::SessionRequest::Open& open,
    absl::Time deadline) {
  BATON_ASSIGN_OR_RETURN(const v1::SessionReply accepted,
                         session.Open(open, deadline));
  const std::string& address = accepted.ucx_address();
  if (address.empty()) return InvalidArgument("the peer gave no UCX address");
  BATON_ASSIGN_OR_RETURN(std::unique_ptr<UcxWorker> worker,
                         UcxWorker::Open(context));
  std::unique_ptr<UcxEndpoint> endpoint(
      new UcxEndpoint(std::move(worker), session));
  const ucp_ep_params_t params{
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(address.data()),
      .err_mode = UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {[](void* self, ucp_ep_h, ucs_status_t status) {
                        static_cast<UcxEndpoint*>(self)->failure_.Update(
                            FromUcx(status, "the link failed"));
                      },
                      endpoint.get()}};
  ucs_status_t status = UCS_OK;
  endpoint->worker_->Run([&] {
    status =
        ucp_ep_create(endpoint->worker_->handle(), &params, &endpoint->handle_);
  });
  BATON_RETURN_IF_ERROR(FromUcx(status, "connecting"));

  // CMA takes no part in one-sided reads, and CUDA's transports none in those
  // of host memory.
  if (std::ranges::all_of(endpoint->Transports(), [](const std::string& name) {
        return name == "tcp" || name == "cma" || name.starts_with("cuda");
      })) {
    absl::Status listening;
    endpoint->worker_->Run([&] {
      listening =
          endpoint->asked_.emplace().Listen(endpoint->worker_->handle());
    });
    BATON_RETURN_IF_ERROR(listening);
  }
  return endpoint;
}

UcxEndpoint::~UcxEndpoint() {
  worker_->Run([&] { Close(Cancelled("the link is closed")); });
}

std::vector<std::string> UcxEndpoint::Transports() {
  std::vector<std::string> names;
  worker_->Run([&] {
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

absl::Status UcxEndpoint::UseMapped(
    const v1::UcxMemory& remote,
    const std::function<absl::Status(void*)>& use) {
  const auto map_and_use = [&]() -> absl::Status {
    const absl::MutexLock lock(&worker_->context().mappings());
    BATON_ASSIGN_OR_RETURN(ucp_rkey_h key, KeyTo(remote));
    void* mapped = nullptr;
    BATON_RETURN_IF_ERROR(FromUcx(ucp_rkey_ptr(key, remote.address(), &mapped),
                                  "mapping the peer's pool"));
    return use(mapped);
  };
  absl::Status status;
  worker_->Run([&] { status = map_and_use(); });
  return status;
}

absl::Status UcxEndpoint::Read(const v1::UcxMemory& remote,
                               const UcxContext::Registration& local,
                               std::span<const ByteRun> runs,
                               absl::Time deadline) {
  Reads reads{.endpoint = *this};
  std::future<absl::Status> done = reads.done.get_future();
  worker_->Run([&] {
    reading_.insert(&reads);
    worker_->SetReading(true);
    reads.Finish(Start(remote, local, runs, reads));
  });
  while (done.wait_until(absl::ToChronoTime(
             std::min(deadline, absl::Now() + kSessionCheckInterval))) !=
         std::future_status::ready) {
    absl::Status cause = session_.status();
    if (cause.ok() && absl::Now() >= deadline) {
      cause = DeadlineExceeded(
          "the pages did not arrive within --transfer-timeout");
    }
    // A read cannot be cancelled, and its pages cannot be reused while it may
    // still land. Closing ends it.
    worker_->Run([&] {
      cause.Update(failure_);
      if (!cause.ok()) Close(cause);
    });
  }
  return done.get();
}

absl::StatusOr<ucp_rkey_h> UcxEndpoint::KeyTo(const v1::UcxMemory& remote) {
  BATON_RETURN_IF_ERROR(failure_);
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
    std::byte* to = static_cast<std::byte*>(local.base) + run.destination;
    const uint64_t from = remote.address() + run.source;
    if (asked_) {
      BATON_RETURN_IF_ERROR(asked_->Ask(
          handle_, from, {{to, to + run.bytes}, local.handle},
          [&reads](const absl::Status& result) { reads.Finish(result); }));
      ++reads.unfinished;
      continue;
    }
    ++reads.unfinished;
    void* request = ucp_get_nbx(handle_, to, run.bytes, from, key, &params);
    if (UCS_PTR_IS_PTR(request)) continue;
    --reads.unfinished;
    BATON_RETURN_IF_ERROR(FromUcx(UCS_PTR_STATUS(request), "reading pages"));
  }
  return absl::OkStatus();
}

// Does not wait for the peer. Every read in progress ends with `cause`.
void UcxEndpoint::Close(const absl::Status& cause) {
  if (handle_ == nullptr) return;
  failure_.Update(cause);
  for (Reads* reads : reading_) reads->status.Update(cause);
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = UCP_EP_CLOSE_FLAG_FORCE};
  {
    const absl::ReaderMutexLock lock(&worker_->context().mappings());
    void* request = ucp_ep_close_nbx(std::exchange(handle_, nullptr), &params);
    if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
  }
  // Keys go after the reads that were queued with them, and before their
  // worker.
  for (const auto& [packed, key] : keys_) ucp_rkey_destroy(key);
  keys_.clear();
  worker_->Destroy();
  // UCX does not promise to call back for what it drops.
  while (!reading_.empty()) (*reading_.begin())->Finish(cause);
}

}  // namespace baton::kvtransfer
