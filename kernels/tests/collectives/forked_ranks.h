// A test's ranks, each in a process of its own.
#ifndef BATON_KERNELS_TESTS_COLLECTIVES_FORKED_RANKS_H_
#define BATON_KERNELS_TESTS_COLLECTIVES_FORKED_RANKS_H_

#include <functional>
#include <string>
#include <vector>

#include "kernels/collective_ops.h"

namespace baton::kernels::test {

class ForkedPeers final : public Peers {
 public:
  // `sockets` leads to each other rank.
  ForkedPeers(int32_t rank, std::vector<int> sockets)
      : rank_(rank), sockets_(std::move(sockets)) {}

  int32_t rank() const override { return rank_; }
  int32_t size() const override { return std::ssize(sockets_); }
  std::string Swap(std::vector<std::string>& parts,
                   std::chrono::milliseconds timeout) override;

  // Answers nothing until the process of `rank` has ended.
  void Outlive(int32_t rank);

 private:
  const int32_t rank_;
  const std::vector<int> sockets_;
};

// Runs `body` as each rank, and returns how those failed that threw or died:
// empty if none did. The caller has one thread, and has never used CUDA.
std::string RunRanks(int32_t size,
                     const std::function<void(ForkedPeers&)>& body);

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_COLLECTIVES_FORKED_RANKS_H_
