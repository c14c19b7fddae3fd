#include "worker/lifetime.h"

#include <cstdlib>
#include <future>
#include <utility>

#include "common/log.h"
#include "common/signals.h"
#include "common/status.h"
#include "common/watchdog.h"
#include "engine/parallel/follower.h"
#include "group/group.h"

namespace baton {
namespace {

using group::Lane;
using std::chrono::milliseconds;

constexpr milliseconds kNoWait(0);
constexpr milliseconds kExitGrace(1500);

// The group has ended, so every rank knows why, and one on each host says it.
// A failed device may never finish what the destructors would wait for.
[[noreturn]] void ExitWithGroup(const group::Group& group,
                                const WorkerOptions& options) {
  const absl::Status status = group.status();
  if (absl::IsCancelled(status)) std::_Exit(0);
  if (IsFirstOnHost(options)) LogError("{}", MessageOf(status));
  std::_Exit(1);
}

template <typename T>
bool IsReady(const std::future<T>& future) {
  return future.wait_for(kSignalInterval) == std::future_status::ready;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runtime>> StartRank(
    v1::WorkerRole role, const WorkerOptions& options, uint64_t incarnation,
    const std::function<bool()>& stop) {
  const auto heed_signals = [&] {
    if (WaitForStopSignal(kNoWait) || stop()) std::_Exit(0);
  };
  auto joining = std::async(std::launch::async, Membership::Join, role, options,
                            incarnation);
  while (!IsReady(joining)) heed_signals();
  BATON_ASSIGN_OR_RETURN(const Membership member, joining.get());

  group::Group* const group = member.group.get();
  auto loading =
      std::async(std::launch::async, Runtime::Load, role, options, member);
  while (!IsReady(loading)) {
    heed_signals();
    if (group != nullptr && !group->status().ok())
      ExitWithGroup(*group, options);
  }
  absl::StatusOr<std::unique_ptr<Runtime>> runtime = loading.get();
  if (runtime.ok() || group == nullptr) return runtime;
  group->Fail(runtime.status());
  ExitWithGroup(*group, options);
}

int RunFollower(v1::WorkerRole role, const WorkerOptions& options) {
  absl::StatusOr<std::unique_ptr<Runtime>> started =
      StartRank(role, options, /*incarnation=*/0, [] { return false; });
  if (!started.ok()) {
    LogError("{}", MessageOf(started.status()));
    return 1;
  }
  Runtime& runtime = **started;
  group::Group& group = *runtime.member.group;
  if (IsFirstOnHost(options)) LogInfo("ready, and following rank 0");
  std::future<absl::Status> steps = std::async(std::launch::async, [&] {
    runtime.device->BindThread();
    return FollowSteps(*runtime.model);
  });
  absl::Status status;
  while (status.ok()) {
    status = IsReady(steps) ? steps.get() : runtime.Check();
    // If it fails, the group has ended.
    if (WaitForStopSignal(kNoWait))
      group.Send(0, Lane::kControl, "drain").IgnoreError();
  }
  group.Fail(status);
  if (!absl::IsCancelled(group.status())) ExitWithGroup(group, options);

  const Watchdog last_resort(kExitGrace, [] { std::_Exit(0); });
  if (steps.valid()) steps.wait();
  started->reset();
  return 0;
}

bool DrainIsAsked(const Runtime& runtime) {
  group::Group* const group = runtime.member.group.get();
  for (int32_t rank = 1; group != nullptr && rank < group->size(); ++rank) {
    const auto message = group->Receive(rank, Lane::kControl, kNoWait);
    if (message.ok() && message->has_value()) return true;
  }
  return false;
}

}  // namespace baton
