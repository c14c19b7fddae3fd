#include "group/local_ranks.h"

#include <unistd.h>

#include <memory>
#include <utility>

#include "common/status.h"

namespace baton::group {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kWatchInterval(100);
constexpr milliseconds kExitInterval(5);
constexpr milliseconds kExitGrace(2000);

void Supervise(const cli::CommandLine& command,
               const std::map<int32_t, cli::Environment>& ranks,
               const LocalRanks::Watch& watch) {
  std::map<int32_t, std::unique_ptr<cli::Process>> children;
  for (const auto& [rank, environment] : ranks) {
    auto child = cli::Process::Start(command, STDOUT_FILENO, environment);
    if (!child.ok()) return watch.fail(child.status());
    children[rank] = *std::move(child);
  }
  // One that has joined is missed by its connection, which knows more. One that
  // exits with success may just have heard of the group's end first.
  for (absl::Status failure; !watch.ended(kWatchInterval);) {
    if (!failure.ok()) watch.fail(failure);
    for (const auto& [rank, child] : children) {
      if (const auto& exit = child->Poll(); exit && !exit->success) {
        failure.Update(Unavailable("rank {} {}", rank, exit->description));
      }
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + kExitGrace;
  for (const auto& [rank, child] : children) {
    while (!child->Poll() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(kExitInterval);
    }
  }
}

}  // namespace

LocalRanks::LocalRanks(cli::CommandLine command,
                       std::map<int32_t, cli::Environment> ranks, Watch watch)
    : parent_(Supervise, std::move(command), std::move(ranks),
              std::move(watch)) {}

}  // namespace baton::group
