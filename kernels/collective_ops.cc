#include "kernels/collective_ops.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace baton::kernels {
namespace {

std::string HostIdentity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return boot +
         std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
}

}  // namespace

std::vector<std::string> GatherAll(Peers& peers, const std::string& mine,
                                   const LinkOptions& options,
                                   std::string& error) {
  std::vector<std::string> parts(peers.size(), mine);
  const std::string failure = peers.Swap(parts, options.start_timeout);
  if (failure.empty()) return parts;
  error = failure;
  return {};
}

bool NoRankFailed(Peers& peers, const LinkOptions& options,
                  std::string& error) {
  const std::vector<std::string> all = GatherAll(peers, error, options, error);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].empty()) continue;
    error = "rank " + std::to_string(rank) + ": " + all[rank];
    return false;
  }
  return !all.empty();
}

bool ShareOneHost(Peers& peers, const LinkOptions& options,
                  std::string& error) {
  const std::string host = HostIdentity();
  const std::vector<std::string> all = GatherAll(peers, host, options, error);
  if (all.empty()) return false;
  if (std::ranges::count(all, host) == peers.size()) return true;
  error = "the ranks are on several hosts";
  return false;
}

std::string DescribeLateRank(int32_t rank, std::chrono::milliseconds timeout) {
  return (rank < 0 ? "a rank" : "rank " + std::to_string(rank)) +
         " did not reach a collective within " +
         std::to_string(timeout.count()) + " ms";
}

}  // namespace baton::kernels
