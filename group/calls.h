// Work that rank 0 asks of the others beside their steps, such as moving pages.
#ifndef BATON_GROUP_CALLS_H_
#define BATON_GROUP_CALLS_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "group/group.h"

namespace baton::group {

// Every rank has one. Thread-safe.
class Calls {
 public:
  // Each call gets a thread of its own. Callers wait, so they bound the number.
  using Handler =
      std::function<absl::StatusOr<std::string>(const std::string& request)>;
  using ByRank = std::map<int32_t, std::string>;

  // `group` outlives it. Destruction waits for the calls under way.
  Calls(Group& group, Handler handler);

  // For rank 0, whose own request is handled on the calling thread. Returns the
  // answers, or the first error, only when all the ranks have finished; a rank
  // that takes longer than `timeout` ends the group.
  absl::StatusOr<ByRank> Call(const ByRank& requests,
                              std::chrono::milliseconds timeout);

 private:
  void Serve(const std::stop_token& stop);
  void Answer(const std::string& message);

  Group& group_;
  const Handler handler_;
  std::atomic<uint64_t> next_lane_ = static_cast<uint64_t>(Lane::kFirstAnswer);
  std::jthread server_;
};

}  // namespace baton::group

#endif  // BATON_GROUP_CALLS_H_
