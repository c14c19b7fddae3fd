// The two ends of a transfer without a model, for tests and benchmarks.
#ifndef BATON_KVTRANSFER_TESTING_SIDES_H_
#define BATON_KVTRANSFER_TESTING_SIDES_H_

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvtransfer/service.h"

namespace baton::kvtransfer::testing {

struct Setup {
  std::string device = "cpu";
  std::string transport = "ucx";  // Or "nccl", or "staged" to force that.
  std::string ucx_tls = "all";
  int32_t pages = 0;
  int64_t page_bytes = 0;
};

// What a pool filled from `seed` holds in a page.
std::vector<uint64_t> PageContents(const Setup& setup, uint64_t seed,
                                   int32_t page);

// A pool filled from `seed`, and its service. It sets UCX's and NCCL's
// variables in this process, and aborts if it cannot start.
class Side {
 public:
  Side(const Setup& setup, uint64_t seed, ServiceOptions options = {});

  kernels::Device& device() { return *device_; }
  TransferService& service() { return *service_; }
  std::vector<uint64_t> Download(int32_t page);

 private:
  std::unique_ptr<kernels::Device> device_;
  kernels::Buffer memory_;
  std::unique_ptr<TransferService> service_;
};

// A Side that serves on loopback from a child process, which ends with this
// one. Its seed is also its incarnation.
class Peer {
 public:
  Peer(Setup setup, uint64_t seed);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { Kill(); }

  std::string address() const;
  std::shared_ptr<grpc::ChannelInterface> channel() const;
  absl::StatusOr<std::unique_ptr<Link>> LinkFrom(Side& side) const;
  v1::PrefillNotice Announce(std::span<const int32_t> pages, Slice slice) const;

  void Freeze() const;
  void Thaw() const;
  void Kill();

 private:
  const Setup setup_;
  const uint64_t seed_;
  pid_t pid_ = 0;
  int port_ = 0;
};

// The child's main: `transfer_peer`, which lies beside the program that uses
// it.
int ServeAsPeer(std::span<char* const> arguments);

}  // namespace baton::kvtransfer::testing

#endif  // BATON_KVTRANSFER_TESTING_SIDES_H_
