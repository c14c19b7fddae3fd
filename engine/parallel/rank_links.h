// A rank's collectives, which end with its group.
#ifndef BATON_ENGINE_PARALLEL_RANK_LINKS_H_
#define BATON_ENGINE_PARALLEL_RANK_LINKS_H_

#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "group/group.h"
#include "kernels/communicator.h"

namespace baton {

// When the group ends the device fails, so that it waits for no dead rank.
class RankLinks {
 public:
  // Every rank calls it. `device` and `group` outlive the result.
  static absl::StatusOr<std::unique_ptr<RankLinks>> Join(
      kernels::Device& device, group::Group& group,
      const kernels::CollectiveOptions& options);

  kernels::Communicator& communicator() const { return *communicator_; }

 private:
  RankLinks(std::unique_ptr<kernels::Communicator> communicator,
            group::Group& group);

  const std::unique_ptr<kernels::Communicator> communicator_;
  std::jthread watcher_;
};

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_RANK_LINKS_H_
