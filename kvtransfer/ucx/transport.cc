#include "kvtransfer/ucx/transport.h"

#include <future>
#include <utility>

#include "common/status.h"
#include "kvtransfer/ucx/context.h"

namespace baton::kvtransfer {
namespace {

// Closing an endpoint makes its reads call back at once; this is generous.
constexpr std::chrono::seconds kCloseDeadline(30);

// A UCX endpoint and the key to the peer's pool. Progress thread only.
class Endpoint {
 public:
  Endpoint() = default;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() {
    if (key_ != nullptr) ucp_rkey_destroy(key_);
    Close();
  }

  absl::Status Open(ucp_worker_h worker, const v1::PoolAccess& peer) {
    if (peer.ucx_address().empty() || peer.ucx_key().empty()) {
      return InvalidArgument("the peer gave no UCX address or key");
    }
    const ucp_ep_params_t params{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address =
            reinterpret_cast<const ucp_address_t*>(peer.ucx_address().data()),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {[](void* self, ucp_ep_h, ucs_status_t) {
                          static_cast<Endpoint*>(self)->failed_ = true;
                        },
                        this}};
    BATON_RETURN_IF_ERROR(
        FromUcx(ucp_ep_create(worker, &params, &handle_), "connecting"));
    return FromUcx(ucp_ep_rkey_unpack(handle_, peer.ucx_key().data(), &key_),
                   "unpacking the peer's key");
  }

  // Does not wait for the peer. Reads in progress call back, with an error.
  void Close() {
    if (handle_ == nullptr) return;
    const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void* request = ucp_ep_close_nbx(std::exchange(handle_, nullptr), &params);
    if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
  }

  bool usable() const {
    return key_ != nullptr && handle_ != nullptr && !failed_;
  }
  ucp_ep_h handle() const { return handle_; }
  ucp_rkey_h key() const { return key_; }

 private:
  ucp_ep_h handle_ = nullptr;
  ucp_rkey_h key_ = nullptr;
  bool failed_ = false;
};

// The reads of one Connection::Read. Progress thread only, but for the future
// of `done`.
struct ReadSet {
  static void OnRead(void* request, ucs_status_t status, void* self) {
    ucp_request_free(request);
    static_cast<ReadSet*>(self)->Finish(FromUcx(status, "reading pages"));
  }

  void Finish(const absl::Status& result) {
    status.Update(result);
    if (--unfinished > 0) return;
    context->CountReads(-1);
    done.set_value(status);
    // UCX is still inside the callback, so the endpoint must not go just yet.
    context->Post(
        [last_owner = std::move(self)] { last_owner->endpoint.reset(); });
  }

  UcxContext* context = nullptr;
  std::shared_ptr<ReadSet> self;       // While reads are unfinished.
  std::shared_ptr<Endpoint> endpoint;  // Its key outlives the reads.
  int unfinished = 1;                  // One stands for the posting itself.
  absl::Status status;
  std::promise<absl::Status> done;
};

class UcxConnection : public Connection {
 public:
  UcxConnection(UcxContext& context, v1::PoolAccess peer)
      : context_(context), peer_(std::move(peer)) {}

  ~UcxConnection() override {
    context_.Post([current = std::move(current_)] { current->reset(); });
  }

  absl::Status Read(std::span<const PageRun> runs,
                    std::chrono::milliseconds timeout) override {
    const auto reads = std::make_shared<ReadSet>();
    std::future<absl::Status> done = reads->done.get_future();
    context_.Post([this, reads, runs] { Start(reads, runs); });
    if (done.wait_for(timeout) == std::future_status::ready) return done.get();

    // A read cannot be cancelled, and its pages cannot be reused while it may
    // still land. Closing the endpoint ends it.
    context_.Post([reads] {
      if (reads->endpoint) reads->endpoint->Close();
    });
    BATON_CHECK(done.wait_for(kCloseDeadline) == std::future_status::ready);
    return DeadlineExceeded("the pages did not arrive within {} ms",
                            timeout.count());
  }

 private:
  void Start(const std::shared_ptr<ReadSet>& reads,
             std::span<const PageRun> runs) {
    reads->context = &context_;
    reads->self = reads;
    context_.CountReads(1);
    std::shared_ptr<Endpoint>& endpoint = *current_;
    absl::Status status;
    if (!endpoint || !endpoint->usable()) {
      endpoint = std::make_shared<Endpoint>();
      status = endpoint->Open(context_.worker(), peer_);
    }
    reads->endpoint = endpoint;

    const Pool& pool = context_.pool();
    const ucp_request_param_t params{
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                        UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMH,
        .cb = {.send = ReadSet::OnRead},
        .user_data = reads.get(),
        .memh = context_.registration()};
    for (size_t i = 0; i < runs.size() && status.ok(); ++i) {
      ++reads->unfinished;
      void* request = ucp_get_nbx(
          endpoint->handle(),
          static_cast<char*>(pool.base) + runs[i].destination * pool.page_bytes,
          runs[i].count * pool.page_bytes,
          peer_.base() + runs[i].source * pool.page_bytes, endpoint->key(),
          &params);
      if (!UCS_PTR_IS_PTR(request)) {
        --reads->unfinished;
        status = FromUcx(UCS_PTR_STATUS(request), "reading pages");
      }
    }
    reads->Finish(status);
  }

  UcxContext& context_;
  const v1::PoolAccess peer_;
  // The inner pointer belongs to the progress thread.
  std::shared_ptr<std::shared_ptr<Endpoint>> current_ =
      std::make_shared<std::shared_ptr<Endpoint>>();
};

class UcxTransport : public Transport {
 public:
  explicit UcxTransport(std::unique_ptr<UcxContext> context)
      : context_(std::move(context)) {}

  const v1::PoolAccess& access() const override { return context_->access(); }

  std::unique_ptr<Connection> Connect(const v1::PoolAccess& peer) override {
    return std::make_unique<UcxConnection>(*context_, peer);
  }

 private:
  const std::unique_ptr<UcxContext> context_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> OpenUcxTransport(
    const Pool& pool, kernels::Device& device, bool loopback_only) {
  BATON_ASSIGN_OR_RETURN(std::unique_ptr<UcxContext> context,
                         UcxContext::Open(pool, device, loopback_only));
  return std::make_unique<UcxTransport>(std::move(context));
}

}  // namespace baton::kvtransfer
