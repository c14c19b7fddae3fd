// How pages get from a prefill worker's pool into a decode worker's. ucx/ and
// nccl/ implement it.
#ifndef BATON_KVTRANSFER_TRANSPORT_H_
#define BATON_KVTRANSFER_TRANSPORT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"
#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

class Session;

// The pool of one of a prefill worker's ranks.
struct RemotePool {
  v1::SessionRequest::Open open;  // Names the worker and the rank.
  v1::PoolAccess access;
  int64_t page_bytes = 0;
};

// A way to read one peer's pool. Thread-safe.
class Connection {
 public:
  virtual ~Connection() = default;

  virtual v1::LinkPath path() const = 0;

  // Blocks until `move`, which is not empty and lies within both pools, has
  // arrived. Whatever it returns, nothing writes to the destinations
  // afterwards. After a failure, any other read may fail too.
  virtual absl::Status Read(const Move& move, absl::Time deadline) = 0;
};

// Prefill's end of a session. For one thread at a time.
class PeerSession {
 public:
  virtual ~PeerSession() = default;

  // Blocks. False once the session has ended.
  virtual bool Next(v1::SessionRequest::Run& run) = 0;
  virtual void Reply(const v1::SessionReply& reply) = 0;
  virtual bool ended() const = 0;
};

// The fields that do not depend on the transport.
inline v1::PoolAccess AccessTo(const Pool& pool,
                               const kernels::Device& device) {
  v1::PoolAccess access;
  access.set_pages(pool.pages);
  access.set_bytes(pool.bytes());
  access.set_on_gpu(device.info().kind == kernels::DeviceKind::kCuda);
  return access;
}

// Serves one pool, and outlives its connections. Thread-safe.
class Transport {
 public:
  virtual ~Transport() = default;

  // As --transport spells it. Both workers must use the same.
  virtual std::string name() const = 0;
  virtual std::string version() const = 0;
  // The transports that UCX found and may use, such as "tcp" and "cuda_ipc".
  virtual std::vector<std::string> ucx_transports() const { return {}; }
  // What a peer needs to read our pool.
  virtual v1::PoolAccess Access() const = 0;

  // Decode's side. Opens `session`, which outlives the result.
  virtual absl::StatusOr<std::unique_ptr<Connection>> Connect(
      const RemotePool& peer, Session& session, absl::Time deadline) = 0;

  // Prefill's side. Accepts the session, and does what the link asks until it
  // ends, allowing `timeout` for each thing.
  virtual absl::Status Serve(const v1::SessionRequest::Open& open,
                             PeerSession& session, absl::Duration timeout) = 0;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_TRANSPORT_H_
