// The ranks that a host's first process starts.
#ifndef BATON_GROUP_LOCAL_RANKS_H_
#define BATON_GROUP_LOCAL_RANKS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <thread>

#include "absl/status/status.h"
#include "cli/process.h"

namespace baton::group {

// They cannot outlive this process, however it ends, and are killed if they
// outlive their group by more than a moment. Destruction waits for that.
class LocalRanks {
 public:
  // These are called on a thread of its own.
  struct Watch {
    // Waits at most so long for the group to end.
    std::function<bool(std::chrono::milliseconds)> ended;
    std::function<void(const absl::Status&)> fail;
  };

  LocalRanks(cli::CommandLine command,
             std::map<int32_t, cli::Environment> ranks, Watch watch);

 private:
  // A child dies with the thread that started it, so one thread does it all.
  std::jthread parent_;
};

}  // namespace baton::group

#endif  // BATON_GROUP_LOCAL_RANKS_H_
