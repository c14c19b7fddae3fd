#include "kvtransfer/nccl/communicator.h"

#include <chrono>
#include <cstring>
#include <thread>

#include "common/status.h"
#include "kernels/cuda/collectives/nccl_library.h"

namespace baton::kvtransfer {
namespace {

using kernels::cuda::Nccl;

absl::Status FromNccl(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress)
    return absl::OkStatus();
  return Unavailable("NCCL: {}", Nccl().error_string(result));
}

absl::Status FromCuda(cudaError_t result) {
  if (result == cudaSuccess || result == cudaErrorNotReady)
    return absl::OkStatus();
  return Internal("NCCL's stream: {}", cudaGetErrorString(result));
}

}  // namespace

absl::StatusOr<std::string> NcclVersion() {
  if (!Nccl().error.empty()) {
    return FailedPrecondition("--transport nccl: {}", Nccl().error);
  }
  int code = 0;
  BATON_RETURN_IF_ERROR(FromNccl(Nccl().get_version(&code)));
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

absl::StatusOr<std::string> Communicator::NewId() {
  ncclUniqueId id;
  BATON_RETURN_IF_ERROR(FromNccl(Nccl().get_unique_id(&id)));
  return std::string(id.internal, sizeof(id.internal));
}

absl::StatusOr<std::unique_ptr<Communicator>> Communicator::Join(
    const std::string& id, Side side, const Patience& patience) {
  ncclUniqueId unique_id;
  if (id.size() != sizeof(unique_id.internal)) {
    return InvalidArgument("the peer gave no NCCL id");
  }
  std::memcpy(unique_id.internal, id.data(), id.size());

  std::unique_ptr<Communicator> self(new Communicator(side));
  int least_urgent = 0;
  int most_urgent = 0;
  BATON_RETURN_IF_ERROR(
      FromCuda(cudaDeviceGetStreamPriorityRange(&least_urgent, &most_urgent)));
  BATON_RETURN_IF_ERROR(FromCuda(cudaStreamCreateWithPriority(
      &self->stream_, cudaStreamNonBlocking, most_urgent)));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  BATON_RETURN_IF_ERROR(FromNccl(Nccl().init(&self->handle_, 2, unique_id,
                                             static_cast<int>(side), &config)));
  BATON_RETURN_IF_ERROR(self->Await(/*stream_too=*/false, patience));
  return self;
}

Communicator::~Communicator() {
  // Its kernels see the abort and return, so the wait is short.
  if (handle_ != nullptr) Nccl().abort(handle_);
  if (stream_ == nullptr) return;
  cudaStreamSynchronize(stream_);
  cudaStreamDestroy(stream_);
}

absl::Status Communicator::Post(void* buffer, size_t bytes) {
  const int peer = 1 - static_cast<int>(side_);
  return FromNccl(
      side_ == Side::kSender
          ? Nccl().send(buffer, bytes, ncclUint8, peer, handle_, stream_)
          : Nccl().receive(buffer, bytes, ncclUint8, peer, handle_, stream_));
}

absl::Status Communicator::Finish(const Patience& patience) {
  return Await(/*stream_too=*/true, patience);
}

// A non-blocking call is in progress until its kernel is on the stream.
absl::Status Communicator::Await(bool stream_too, const Patience& patience) {
  for (;;) {
    ncclResult_t state = ncclSuccess;
    BATON_RETURN_IF_ERROR(FromNccl(Nccl().async_error(handle_, &state)));
    BATON_RETURN_IF_ERROR(FromNccl(state));
    if (state == ncclSuccess) {
      const cudaError_t stream =
          stream_too ? cudaStreamQuery(stream_) : cudaSuccess;
      if (stream != cudaErrorNotReady) return FromCuda(stream);
    }
    BATON_RETURN_IF_ERROR(patience());
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

}  // namespace baton::kvtransfer
