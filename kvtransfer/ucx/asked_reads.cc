#include "kvtransfer/ucx/asked_reads.h"

#include <cstring>
#include <optional>
#include <utility>

#include "common/status.h"

namespace baton::kvtransfer {
namespace {

constexpr unsigned kQuestion = 0;
constexpr unsigned kAnswer = 1;
// From this size on, a round trip costs less than UCX's copy of the message.
constexpr uint64_t kRendezvousBytes = 256 << 10;

// Of both messages. An answer without data is a refusal.
struct Header {
  uint64_t number;
  uint64_t address;
  uint64_t bytes;
};

std::optional<Header> Parse(const void* bytes, size_t size) {
  if (size != sizeof(Header)) return std::nullopt;
  Header header;
  std::memcpy(&header, bytes, size);
  return header;
}

absl::Status Handle(ucp_worker_h worker, unsigned id,
                    ucp_am_recv_callback_t callback, void* argument) {
  const ucp_am_handler_param_t params{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = id,
      .cb = callback,
      .arg = argument};
  return FromUcx(ucp_worker_set_am_recv_handler(worker, &params), "listening");
}

// A later failure is the endpoint's.
ucs_status_t Send(ucp_ep_h peer, unsigned id, const Header& header,
                  UcxContext::Range data, uint32_t flags) {
  ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                             .flags = flags | UCP_AM_SEND_FLAG_COPY_HEADER,
                             .memh = data.handle};
  if (data.handle != nullptr) params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  void* request =
      ucp_am_send_nbx(peer, id, &header, sizeof(header), data.bytes.data(),
                      data.bytes.size(), &params);
  if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
  ucp_request_free(request);
  return UCS_OK;
}

ucs_status_t OnQuestion(void* context, const void* bytes, size_t size, void*,
                        size_t, const ucp_am_recv_param_t* params) {
  const std::optional<Header> header = Parse(bytes, size);
  if (header && (params->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0 &&
      params->reply_ep != nullptr) {
    const UcxContext::Range data =
        static_cast<UcxContext*>(context)->HostMemory(header->address,
                                                      header->bytes);
    Send(params->reply_ep, kAnswer, *header, data,
         data.bytes.size() < kRendezvousBytes ? UCP_AM_SEND_FLAG_EAGER
                                              : UCP_AM_SEND_FLAG_RNDV);
  }
  return UCS_OK;
}

}  // namespace

absl::Status AnswerReads(UcxWorker& worker, UcxContext& context) {
  absl::Status status;
  worker.Run([&] {
    status = Handle(worker.handle(), kQuestion, OnQuestion, &context);
  });
  return status;
}

absl::Status AskedReads::Listen(ucp_worker_h worker) {
  worker_ = worker;
  const auto on_answer = [](void* argument, const void* bytes, size_t size,
                            void* data, size_t data_bytes,
                            const ucp_am_recv_param_t* params) {
    AskedReads& self = *static_cast<AskedReads*>(argument);
    const std::optional<Header> header = Parse(bytes, size);
    const auto found =
        header ? self.wanted_.find(header->number) : self.wanted_.end();
    if (found != self.wanted_.end() &&
        !std::exchange(found->second.answered, true)) {
      self.Receive(found->second, data, data_bytes,
                   (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0);
    }
    return UCS_OK;
  };
  return Handle(worker, kAnswer, on_answer, this);
}

absl::Status AskedReads::Ask(ucp_ep_h peer, uint64_t address,
                             UcxContext::Range destination, Callback done) {
  const uint64_t number = asked_++;
  BATON_RETURN_IF_ERROR(
      FromUcx(Send(peer, kQuestion, {number, address, destination.bytes.size()},
                   {}, UCP_AM_SEND_FLAG_REPLY),
              "asking for pages"));
  wanted_[number] = {destination, std::move(done), this, number};
  return absl::OkStatus();
}

void AskedReads::Receive(Wanted& wanted, void* data, size_t bytes,
                         bool rendezvous) {
  if (bytes != wanted.destination.bytes.size()) {
    Finish(wanted, Unavailable("the peer does not offer those pages"));
    return;
  }
  if (!rendezvous) {
    std::memcpy(wanted.destination.bytes.data(), data, bytes);
    Finish(wanted, absl::OkStatus());
    return;
  }
  const auto on_data = [](void* request, ucs_status_t status, size_t,
                          void* argument) {
    ucp_request_free(request);
    Wanted& arrived = *static_cast<Wanted*>(argument);
    arrived.owner->Finish(arrived, FromUcx(status, "reading pages"));
  };
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                   UCP_OP_ATTR_FIELD_USER_DATA |
                                                   UCP_OP_ATTR_FIELD_MEMH,
                                   .cb = {.recv_am = on_data},
                                   .user_data = &wanted,
                                   .memh = wanted.destination.handle};
  void* request = ucp_am_recv_data_nbx(
      worker_, data, wanted.destination.bytes.data(), bytes, &params);
  if (!UCS_PTR_IS_PTR(request)) {
    Finish(wanted, FromUcx(UCS_PTR_STATUS(request), "reading pages"));
  }
}

void AskedReads::Finish(Wanted& wanted, const absl::Status& result) {
  wanted_.extract(wanted.number).mapped().done(result);
}

}  // namespace baton::kvtransfer
