// Choosing a Communicator's path at start-up.
#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/communicator.h"

namespace baton::kernels {
namespace {

constexpr int32_t kTrialCols = 8 * kMaxRanks;

// Whole numbers, whose sum is exact, and which differ from try to try so that
// stale memory cannot pass.
float TrialValue(int32_t rank, int32_t col, int32_t round) {
  return static_cast<float>((rank + 1) * (col + 1) + round);
}

// Why an all-reduce does not give the right sums; or empty.
std::string TryAllReduce(Device& device, Communicator& communicator,
                         int32_t round, const LinkOptions& options) {
  std::vector<float> values(kTrialCols);
  const size_t bytes = sizeof(float) * values.size();
  const Buffer buffer = device.Allocate(bytes);
  const Buffer sums = device.AllocateHost(bytes);
  if (!buffer || !sums) return "no memory is left to try the collectives";
  for (int32_t col = 0; col < kTrialCols; ++col) {
    values[col] = TrialValue(communicator.rank(), col, round);
  }
  device.Upload(values.data(), buffer.get(), bytes);
  communicator.AllReduce(
      {buffer.get(), DType::kFloat32, 1, kTrialCols, kTrialCols});
  device.Download(buffer.get(), sums.get(), bytes);
  const std::unique_ptr<Event> done = device.Record();
  if (done->Wait(options.start_timeout) == Event::State::kPending) {
    communicator.Abort("a trial all-reduce did not finish");
    done->Wait(options.timeout);
  }
  if (std::string error = device.error(); !error.empty()) return error;
  for (int32_t col = 0; col < kTrialCols; ++col) {
    float sum = 0;
    for (int32_t rank = 0; rank < communicator.size(); ++rank) {
      sum += TrialValue(rank, col, round);
    }
    if (static_cast<const float*>(sums.get())[col] != sum) {
      return "a trial all-reduce gave a wrong sum";
    }
  }
  return "";
}

}  // namespace

std::unique_ptr<Communicator> Communicator::Join(
    Device& device, Peers& peers, const CollectiveOptions& options,
    std::string& error) {
  const auto tried =
      [&](std::unique_ptr<Links> links) -> std::unique_ptr<Communicator> {
    if (!links) return nullptr;
    std::unique_ptr<Communicator> self(
        new Communicator(std::move(links), peers, options));
    const int64_t chosen = self->one_shot_bytes_;
    int32_t round = 0;
    for (const int64_t limit : {options.links.slot_bytes, int64_t{0}}) {
      self->one_shot_bytes_ = limit;
      error = TryAllReduce(device, *self, round++, options.links);
      if (!NoRankFailed(peers, options.links, error)) return nullptr;
    }
    self->one_shot_bytes_ = chosen;
    return self;
  };

  error.clear();
  if (peers.size() > kMaxRanks) {
    error = "a group has at most " + std::to_string(kMaxRanks) + " ranks";
    return nullptr;
  }
  CollectiveOps& ops = device.collectives();
  if (options.path != CollectivePath::kFallback) {
    auto mapped = tried(ops.MapMemory(peers, options.links, error));
    if (mapped || options.path != CollectivePath::kAuto) return mapped;
  }
  const std::string why_not_faster = std::exchange(error, "");
  auto fallback = tried(ops.OpenFallback(peers, options.links, error));
  if (fallback) {
    fallback->why_not_faster_ = why_not_faster;
  } else if (!why_not_faster.empty() && why_not_faster != error) {
    error = why_not_faster + "; and " + error;
  }
  return fallback;
}

}  // namespace baton::kernels
