// What a back end gives a Communicator (communicator.h): links between the
// devices of a group's ranks, each of which is a process.
#ifndef BATON_KERNELS_COLLECTIVE_OPS_H_
#define BATON_KERNELS_COLLECTIVE_OPS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace baton::kernels {

struct Exchange;

inline constexpr int32_t kMaxRanks = 64;

// How the ranks' hosts talk. For one thread at a time.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual int32_t rank() const = 0;
  virtual int32_t size() const = 0;

  // Gives parts[i] to rank i, and replaces it with what that rank gave this
  // one. Blocks until every rank has called it. Returns why not, or empty.
  virtual std::string Swap(std::vector<std::string>& parts,
                           std::chrono::milliseconds timeout) = 0;
};

struct LinkOptions {
  // How long a collective waits for a rank before the device fails.
  std::chrono::milliseconds timeout{10'000};
  std::chrono::milliseconds start_timeout{120'000};
  // The most that goes to one rank at a time, and so the widest row. A multiple
  // of 16.
  int64_t slot_bytes = int64_t{4} << 20;
};

// Used as its Device is, and destroyed before it and after any graph that
// holds its work.
class Links {
 public:
  virtual ~Links() = default;

  virtual std::string_view name() const = 0;
  // Its rows fit a slot. Every rank queues the same exchanges in one order.
  virtual void Run(const Exchange& exchange) = 0;
  // Fails the device, and ends any wait. Any thread may call it.
  virtual void Abort(const std::string& cause) = 0;
};

// Every rank makes the same calls, and all succeed or all return null with the
// cause in `error`. `peers` outlives the device's work.
class CollectiveOps {
 public:
  virtual ~CollectiveOps() = default;

  // Ranks write to each other's memory, which needs them on one host.
  virtual std::unique_ptr<Links> MapMemory(Peers& peers,
                                           const LinkOptions& options,
                                           std::string& error) = 0;
  // Ranks send messages: through NCCL on GPUs, through `peers` on CPUs.
  virtual std::unique_ptr<Links> OpenFallback(Peers& peers,
                                              const LinkOptions& options,
                                              std::string& error) = 0;
};

// These serve the above, and every rank calls them together.
//
// What each rank gave as `mine`. Empty, with `error` set, on failure.
std::vector<std::string> GatherAll(Peers& peers, const std::string& mine,
                                   const LinkOptions& options,
                                   std::string& error);
// Whether no rank has an `error`. Otherwise it becomes the first rank's.
bool NoRankFailed(Peers& peers, const LinkOptions& options, std::string& error);
// A network namespace counts as a host.
bool ShareOneHost(Peers& peers, const LinkOptions& options, std::string& error);

// For the failure of a wait.
std::string DescribeLateRank(int32_t rank, std::chrono::milliseconds timeout);

}  // namespace baton::kernels

#endif  // BATON_KERNELS_COLLECTIVE_OPS_H_
