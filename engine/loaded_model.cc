#include "engine/loaded_model.h"

#include <algorithm>
#include <future>
#include <utility>

#include "common/status.h"
#include "engine/model/workload.h"

namespace baton {
namespace {

// A pool sized from memory holds at most this many requests of full length, or
// --max-running of them, so that a small model leaves the device to others.
constexpr int64_t kMostFullRequests = 256;
constexpr int64_t kMostPages = 1 << 22;

kernels::Workload WorkloadOf(const Plan& plan) {
  kernels::Workload workload{.dtype = plan.dtype,
                             .max_rows = StepRunner::MaxRows(plan),
                             .max_seqs = plan.max_running,
                             .vocab_size = plan.config.vocab_size};
  AddToWorkload(plan.config, workload);
  return workload;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LoadedModel>> LoadedModel::Load(
    const std::string& model_dir, Plan plan, const LoadOptions& options,
    kernels::Device& device) {
  if (plan.draft.kind != DraftKind::kNone)
    return Unimplemented("--draft is not implemented");
  std::string why = device.Unsupported(WorkloadOf(plan));
  if (why.empty()) why = UnsupportedLayers(plan, device);
  if (!why.empty()) {
    return Unimplemented("{} cannot run this model: {}; try --device cpu",
                         device.info().name, why);
  }
  BATON_RETURN_IF_ERROR(CheckWeights(model_dir, plan));
  BATON_ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(model_dir));
  std::unique_ptr<LoadedModel> model(
      new LoadedModel(std::move(plan), std::move(checkpoint), device));
  std::future<std::string> fingerprint = std::async(
      std::launch::async, &Checkpoint::Fingerprint, &model->checkpoint_);

  BATON_RETURN_IF_ERROR(model->LoadWeights());
  BATON_RETURN_IF_ERROR(model->AllocatePool(options.memory_fraction));
  if (options.capture_graphs) {
    BATON_RETURN_IF_ERROR(model->runner_->CaptureGraphs());
  }
  model->fingerprint_ = fingerprint.get();
  BATON_RETURN_IF_ERROR(model->checkpoint_.CheckUnchanged());
  return model;
}

absl::Status LoadedModel::CheckFiles() const {
  const bool copied = device_.info().kind == kernels::DeviceKind::kCuda;
  return copied ? absl::OkStatus() : checkpoint_.CheckUnchanged();
}

LoadedModel::LoadedModel(Plan plan, Checkpoint checkpoint,
                         kernels::Device& device)
    : device_(device),
      plan_(std::move(plan)),
      checkpoint_(std::move(checkpoint)),
      arena_(device) {}

// Queued work may still use the arena's memory.
LoadedModel::~LoadedModel() { device_.Record()->Wait(std::chrono::minutes(1)); }

absl::Status LoadedModel::LoadWeights() {
  const kernels::Workload workload = WorkloadOf(plan_);
  ModelLoader loader(checkpoint_, plan_.dtype,
                     {.rows = workload.max_rows,
                      .seqs = workload.max_seqs,
                      .logit_rows = workload.max_seqs,
                      .positions = plan_.max_context},
                     &arena_);
  decoder_.emplace(plan_.config, loader);
  BATON_RETURN_IF_ERROR(loader.Finish({}));
  runner_.emplace(plan_, device_, *decoder_, arena_);
  BATON_RETURN_IF_ERROR(arena_.status());
  if (!device_.Prepare(workload)) {
    return Internal("cannot prepare {}: {}", device_.info().name,
                    device_.error());
  }
  return absl::OkStatus();
}

absl::Status LoadedModel::AllocatePool(double memory_fraction) {
  const int64_t page_bytes = plan_.layout.page_bytes;
  if (plan_.pool_pages == 0) {
    // Workers that share a device start together, so each counts its own use
    // instead of inferring it from what is free. CPU workers share one copy of
    // the weights, in the page cache.
    const bool on_gpu = device_.info().kind == kernels::DeviceKind::kCuda;
    const int64_t overhead = on_gpu ? kGpuOverheadBytes : 0;
    const auto used = on_gpu ? static_cast<int64_t>(arena_.bytes()) : 0;
    const kernels::MemoryInfo memory = device_.memory();
    const auto share = static_cast<int64_t>(memory_fraction *
                                            static_cast<double>(memory.total));
    const int64_t bytes =
        std::min(share - used, static_cast<int64_t>(memory.free)) - overhead;
    const int64_t most =
        std::max<int64_t>(kMostFullRequests, plan_.max_running) *
        plan_.PagesPerRequest();
    BATON_RETURN_IF_ERROR(Annotate(
        plan_.SetPoolSize(std::min({bytes / page_bytes, most, kMostPages})),
        fmt::format("this worker's share of {} is {} MiB, the model takes {} "
                    "MiB, and {} MiB are free",
                    device_.info().name, share >> 20, used >> 20,
                    memory.free >> 20)));
  }
  pool_ = arena_.Array<std::byte>(page_bytes * (plan_.pool_pages + 1));
  BATON_RETURN_IF_ERROR(Annotate(
      arena_.status(),
      fmt::format("a pool of {} pages (--kv-pages)", plan_.pool_pages)));
  CacheBinder binder(plan_.layout, pool_);
  decoder_->AttachCache(binder);
  regions_ = std::move(binder).Finish();
  return absl::OkStatus();
}

}  // namespace baton
