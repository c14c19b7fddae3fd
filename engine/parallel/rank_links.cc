#include "engine/parallel/rank_links.h"

#include <chrono>
#include <string>
#include <utility>

#include "common/status.h"

namespace baton {
namespace {

constexpr std::chrono::milliseconds kStopInterval(50);

}  // namespace

absl::StatusOr<std::unique_ptr<RankLinks>> RankLinks::Join(
    kernels::Device& device, group::Group& group,
    const kernels::CollectiveOptions& options) {
  std::string error;
  std::unique_ptr<kernels::Communicator> communicator =
      kernels::Communicator::Join(device, group.peers(), options, error);
  if (!communicator) return FailedPrecondition("--collectives: {}", error);
  return std::unique_ptr<RankLinks>(
      new RankLinks(std::move(communicator), group));
}

RankLinks::RankLinks(std::unique_ptr<kernels::Communicator> communicator,
                     group::Group& group)
    : communicator_(std::move(communicator)),
      watcher_([this, &group](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const absl::Status status = group.status(kStopInterval);
          if (status.ok()) continue;
          return communicator_->Abort(std::string(MessageOf(status)));
        }
      }) {}

}  // namespace baton
