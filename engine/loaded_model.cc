#include "engine/loaded_model.h"

#include <algorithm>
#include <future>
#include <utility>

#include "common/status.h"
#include "engine/cache/host_memory.h"
#include "engine/footprint.h"
#include "engine/model/workload.h"
#include "engine/parallel/agreement.h"
#include "engine/parallel/rank_links.h"
#include "engine/speculation/calibration.h"
#include "engine/step_limits.h"

namespace baton {
namespace {

// A pool sized from memory holds at most this many requests of full length, or
// --max-running of them, so that a small model leaves the device to others.
constexpr int64_t kMostFullRequests = 256;
constexpr int64_t kMostPages = 1 << 22;

}  // namespace

absl::StatusOr<std::unique_ptr<LoadedModel>> LoadedModel::Load(
    const std::string& model_dir, Plan plan, const LoadOptions& options,
    kernels::Device& device) {
  std::string why = device.Unsupported(WorkloadOf(plan));
  if (why.empty()) why = UnsupportedLayers(plan, device);
  if (!why.empty()) {
    return Unimplemented("{} cannot run this model: {}; try --device cpu",
                         device.info().name, why);
  }
  BATON_RETURN_IF_ERROR(CheckWeights(model_dir, plan));
  BATON_ASSIGN_OR_RETURN(Checkpoints checkpoints,
                         Checkpoints::Open(model_dir, plan.draft));
  if (device.info().kind == kernels::DeviceKind::kCuda) {
    BATON_RETURN_IF_ERROR(CheckFitsGpu(checkpoints, plan, device.memory(),
                                       options.memory_fraction));
  }
  std::unique_ptr<LoadedModel> model(new LoadedModel(
      std::move(plan), std::move(checkpoints), device, options.group));
  BATON_RETURN_IF_ERROR(model->JoinRanks(options.collectives));
  std::future<NamedValues> own_fingerprints =
      std::async(std::launch::async, [&, &files = model->checkpoints_] {
        if (!options.fingerprints) return NamedValues{};
        return NamedValues{
            {"weights", files.target.Fingerprint()},
            {"draft.weights", files.draft ? files.draft->Fingerprint() : ""}};
      });

  BATON_RETURN_IF_ERROR(model->LoadWeights());
  BATON_RETURN_IF_ERROR(model->AllocatePool(options.memory_fraction));
  if (options.capture_graphs) {
    BATON_RETURN_IF_ERROR(model->runner_->CaptureGraphs());
  }
  // After this no rank is still loading, so a collective's deadline is fair.
  BATON_ASSIGN_OR_RETURN(const NamedValues fingerprints,
                         Agree(options.group, own_fingerprints.get()));
  model->fingerprint_ = fingerprints.front().second;
  model->draft_fingerprint_ = fingerprints.back().second;
  BATON_RETURN_IF_ERROR(model->checkpoints_.CheckUnchanged());
  const DraftConfig& draft = model->plan_.draft;
  if (options.generates && draft.tokens > 0 && draft.dynamic) {
    BATON_ASSIGN_OR_RETURN(
        model->step_costs_,
        MeasureStepCosts(model->plan_, *model->runner_, options.capture_graphs,
                         options.group));
  }
  return model;
}

ImageCounts LoadedModel::image_counts() const {
  const ImageFeeder* feeder = images();
  return feeder ? ImageCounts{feeder->encoded(), feeder->reused()}
                : ImageCounts{};
}

std::string LoadedModel::collectives() const {
  return links_ ? links_->communicator().Describe() : "";
}

absl::Status LoadedModel::CheckFiles() const {
  const bool copied = device_.info().kind == kernels::DeviceKind::kCuda;
  return copied ? absl::OkStatus() : checkpoints_.CheckUnchanged();
}

LoadedModel::LoadedModel(Plan plan, Checkpoints checkpoints,
                         kernels::Device& device, group::Group* group)
    : device_(device),
      group_(group),
      plan_(std::move(plan)),
      checkpoints_(std::move(checkpoints)),
      arena_(device) {}

// Queued work may still use the arena's memory.
LoadedModel::~LoadedModel() { device_.Record()->Wait(std::chrono::minutes(1)); }

absl::Status LoadedModel::JoinRanks(const kernels::CollectiveOptions& options) {
  if (group_ == nullptr) return absl::OkStatus();
  // Each rank samples for itself, so all must round alike.
  BATON_RETURN_IF_ERROR(
      Agree(group_, {{"their devices", device_.info().numerics}}).status());
  BATON_ASSIGN_OR_RETURN(links_, RankLinks::Join(device_, *group_, options));
  return absl::OkStatus();
}

absl::Status LoadedModel::LoadWeights() {
  BATON_ASSIGN_OR_RETURN(
      parts_, ModelParts::Load(plan_, checkpoints_, LimitsOf(plan_), &arena_,
                               links_ ? &links_->communicator() : nullptr));
  runner_.emplace(plan_, device_, *parts_->decoder, parts_->drafter.get(),
                  arena_, parts_->images.get());
  BATON_RETURN_IF_ERROR(arena_.status());
  if (!device_.Prepare(WorkloadOf(plan_))) {
    return Internal("cannot prepare {}: {}", device_.info().name,
                    device_.error());
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> LoadedModel::PagesThatFit(
    double memory_fraction) const {
  // Workers that share a device start together, so each counts its own use
  // instead of inferring it from what is free. CPU workers share one copy of
  // the weights, in the page cache.
  const bool on_gpu = device_.info().kind == kernels::DeviceKind::kCuda;
  const int64_t overhead = on_gpu ? kGpuOverheadBytes : 0;
  const auto used = on_gpu ? static_cast<int64_t>(arena_.bytes()) : 0;
  const kernels::MemoryInfo memory = device_.memory();
  const auto share =
      static_cast<int64_t>(memory_fraction * static_cast<double>(memory.total));
  const int64_t bytes =
      std::min(share - used, static_cast<int64_t>(memory.free)) - overhead;
  const int64_t most = std::max<int64_t>(kMostFullRequests, plan_.max_running) *
                       plan_.PagesPerRequest();
  const int64_t pages =
      std::min({bytes / plan_.layout.page_bytes, most, kMostPages});
  BATON_RETURN_IF_ERROR(Annotate(
      Plan(plan_).SetPoolSize(pages),
      fmt::format("this worker's share of {} is {} MiB, the model takes {} "
                  "MiB, and {} MiB are free",
                  device_.info().name, share >> 20, used >> 20,
                  memory.free >> 20)));
  return pages;
}

absl::Status LoadedModel::AllocatePool(double memory_fraction) {
  if (plan_.pool_pages == 0) {
    BATON_ASSIGN_OR_RETURN(const int64_t own, PagesThatFit(memory_fraction));
    BATON_ASSIGN_OR_RETURN(const int64_t pages, LeastOfAll(group_, own));
    BATON_RETURN_IF_ERROR(plan_.SetPoolSize(pages));
  }
  const int64_t page_bytes = plan_.layout.page_bytes;
  pool_ = arena_.Array<std::byte>(page_bytes * (plan_.pool_pages + 1));
  BATON_RETURN_IF_ERROR(Annotate(
      arena_.status(),
      fmt::format("a pool of {} pages (--kv-pages)", plan_.pool_pages)));
  CacheBinder binder(plan_.layout, pool_);
  parts_->decoder->AttachCache(binder);
  if (parts_->drafter) parts_->drafter->AttachCache(binder);
  regions_ = std::move(binder).Finish();
  if (plan_.host_pages > 0) {
    BATON_ASSIGN_OR_RETURN(host_memory_,
                           HostMemory::Allocate(plan_, pool_, device_, group_));
  }
  return absl::OkStatus();
}

}  // namespace baton
