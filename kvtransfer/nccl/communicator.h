// A non-blocking NCCL communicator between two processes.
#ifndef BATON_KVTRANSFER_NCCL_COMMUNICATOR_H_
#define BATON_KVTRANSFER_NCCL_COMMUNICATOR_H_

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace baton::kvtransfer {

// Loads NCCL on first use, so that programs start on machines without it.
absl::StatusOr<std::string> NcclVersion();

// For one thread at a time, with its device current. After an error it can
// only be destroyed, which aborts it without waiting for the peer.
class Communicator {
 public:
  enum class Side : uint8_t { kReceiver, kSender };
  // Called while waiting; an error gives up.
  using Patience = std::function<absl::Status()>;

  // What both sides must pass to Join.
  static absl::StatusOr<std::string> NewId();
  static absl::StatusOr<std::unique_ptr<Communicator>> Join(
      const std::string& id, Side side, const Patience& patience);
  ~Communicator();

  // Starts to send or receive `buffer`, according to its side.
  absl::Status Post(void* buffer, size_t bytes);
  // Waits for that. After an error the buffer is in use until destruction.
  absl::Status Finish(const Patience& patience);

 private:
  explicit Communicator(Side side) : side_(side) {}

  absl::Status Await(bool stream_too, const Patience& patience);

  const Side side_;
  ncclComm_t handle_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_NCCL_COMMUNICATOR_H_
