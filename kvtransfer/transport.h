// How pages get from a peer's pool into ours.
#ifndef BATON_KVTRANSFER_TRANSPORT_H_
#define BATON_KVTRANSFER_TRANSPORT_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "baton/v1/transfer.pb.h"
#include "kvtransfer/transfer_plan.h"

namespace baton::kvtransfer {

// Memory for `pages` pages and then a spare one. No request uses the spare,
// so links can be tried by reading a peer's into our own.
struct Pool {
  void* base = nullptr;
  int32_t pages = 0;
  int64_t page_bytes = 0;
};

// A way to read one peer's pool. Thread-safe.
class Connection {
 public:
  virtual ~Connection() = default;

  // Blocks until `runs`, which lie within both pools, have arrived. Whatever
  // it returns, nothing writes to their destinations afterwards. A failure may
  // fail other reads in progress; the next one connects afresh.
  virtual absl::Status Read(std::span<const PageRun> runs,
                            std::chrono::milliseconds timeout) = 0;
};

// Owns the registration of one pool, and outlives its connections.
// Thread-safe.
class Transport {
 public:
  virtual ~Transport() = default;

  // What a peer needs to read our pool.
  virtual const v1::PoolAccess& access() const = 0;

  // Does not block: the first Read connects.
  virtual std::unique_ptr<Connection> Connect(const v1::PoolAccess& peer) = 0;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_TRANSPORT_H_
