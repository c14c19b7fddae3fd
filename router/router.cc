#include "router/router.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "common/flags.h"
#include "common/status.h"
#include "common/utf8.h"
#include "router/images/sources.h"
#include "router/request.h"

namespace baton::router {
namespace {

constexpr size_t kMaxQueuedTasks = 4096;
constexpr size_t kMaxQueuedImageTasks = 256;
// Cancelled requests end at once, unless one is still being tokenized.
constexpr absl::Duration kCancelTimeout = absl::Minutes(2);

// Several even on a small machine, so that one long prompt delays no other.
int PoolThreads() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 4,
                    16);
}

}  // namespace

Router::Router(std::string model_name, const std::string& id)
    : model_name_(std::move(model_name)),
      id_(WithValidUtf8(id)),
      fetch_pool_(2 * PoolThreads(), kMaxQueuedImageTasks),
      image_pool_(PoolThreads(), kMaxQueuedImageTasks),
      pool_(PoolThreads(), kMaxQueuedTasks) {}

Router::~Router() {
  BeginDrain();
  CancelAll();
  BATON_CHECK(AwaitIdle(kCancelTimeout));
}

void Router::Start(ServedModel model, RegistryOptions options,
                   std::function<void(bool)> on_health) {
  model_ = std::move(model);
  // The lock keeps the registry's first report until this is all in place.
  const absl::MutexLock lock(&mutex_);
  on_health_ = std::move(on_health);
  on_health_(false);
  registry_ = std::make_unique<Registry>(
      std::move(options), model_.tokenizer_fingerprint, [this](bool healthy) {
        const absl::MutexLock report_lock(&mutex_);
        fleet_healthy_ = healthy;
        if (!withdrawn_) on_health_(healthy);
      });
}

std::shared_ptr<Generation> Router::Generate(v1::GenerateRequest request,
                                             Caller caller) {
  auto generation = generations_.Add(
      std::make_unique<Generation>(std::move(caller), metrics_, history_));
  if (absl::Status status = Admit(generation, std::move(request));
      !status.ok()) {
    generation->Cancel(std::move(status));
  }
  return generation;
}

absl::Status Router::Admit(const std::shared_ptr<Generation>& generation,
                           v1::GenerateRequest request) {
  BATON_RETURN_IF_ERROR(CheckModelName(request.model(), model_name_));
  BATON_ASSIGN_OR_RETURN(Registry * workers, Serving());
  TaskPool& pool = PoolFor(request);
  // Images can take seconds to load, and longer to get their turn.
  if (&pool != &pool_)
    generation->WatchDeadline(request.timeout_seconds(), *workers);
  return pool.Post(
      [this, generation, workers, request = std::move(request)]() mutable {
        generation->Start(std::move(request), model_, *workers);
      });
}

TaskPool& Router::PoolFor(const v1::GenerateRequest& request) {
  const std::vector<ImageSource> images = ImagesOf(request);
  if (images.empty()) return pool_;
  return std::ranges::any_of(images, &ImageSource::IsRemote) ? fetch_pool_
                                                             : image_pool_;
}

void Router::Withdraw() {
  const absl::MutexLock lock(&mutex_);
  if (!std::exchange(withdrawn_, true) && on_health_) on_health_(false);
}

void Router::BeginDrain() {
  Withdraw();
  const absl::MutexLock lock(&mutex_);
  draining_ = true;
}

bool Router::AwaitIdle(absl::Duration timeout) const {
  return generations_.AwaitEmpty(timeout);
}

void Router::CancelAll() {
  for (const auto& generation : generations_.Snapshot()) {
    generation->Cancel(
        Unavailable("the router shut down before the request finished"));
  }
}

std::vector<RequestView> Router::LiveRequests() const {
  std::vector<RequestView> views;
  // From the newest, so that time passing meanwhile keeps the ages in order.
  const auto generations = generations_.Snapshot();
  for (auto at = generations.rbegin(); at != generations.rend(); ++at) {
    RequestView view = (*at)->View(/*with_events=*/false);
    if (view.live()) views.push_back(std::move(view));
  }
  std::ranges::reverse(views);
  return views;
}

std::shared_ptr<Generation> Router::FindGeneration(
    const std::string& id) const {
  const auto generations = generations_.Snapshot();
  const auto found = std::ranges::find(generations, id, &Generation::id);
  return found == generations.end() ? nullptr : *found;
}

std::optional<RequestView> Router::FindRequest(const std::string& id) const {
  // In this order, so that one which ends meanwhile is not missed.
  if (const auto generation = FindGeneration(id))
    return generation->View(/*with_events=*/true);
  if (const auto timeline = history_.Find(id))
    return timeline->View(/*with_events=*/true);
  return std::nullopt;
}

bool Router::Cancel(const std::string& id, absl::Status cause) {
  const auto generation = FindGeneration(id);
  return generation && generation->Cancel(std::move(cause));
}

bool Router::healthy() const {
  const absl::MutexLock lock(&mutex_);
  return fleet_healthy_ && !withdrawn_;
}

Registry* Router::registry() const {
  const absl::MutexLock lock(&mutex_);
  return registry_.get();
}

absl::StatusOr<Registry*> Router::Serving() const {
  const absl::MutexLock lock(&mutex_);
  if (draining_) return Unavailable("the router is shutting down");
  if (!registry_) return Unavailable("the router is starting");
  return registry_.get();
}

absl::StatusOr<const ServedModel*> Router::model() const {
  BATON_RETURN_IF_ERROR(Serving().status());
  return &model_;
}

bool Router::has_tokenizer() const {
  return registry() != nullptr && model_.tokenizer != nullptr;
}

v1::ListModelsResponse Router::ListModels() const {
  v1::ListModelsResponse response;
  v1::ListModelsResponse::Model& model = *response.add_models();
  model.set_name(model_name_);
  if (const Registry* workers = registry()) {
    model.set_max_context(workers->max_context());
  }
  return response;
}

v1::GetStatusResponse Router::GetStatus() const {
  const Registry* workers = registry();
  return WithOwnStatus(workers ? workers->Describe() : v1::GetStatusResponse());
}

v1::GetStatusResponse Router::LastStatus() const {
  const Registry* workers = registry();
  return WithOwnStatus(workers ? workers->TakeSurvey().report
                               : v1::GetStatusResponse());
}

v1::GetStatusResponse Router::WithOwnStatus(
    v1::GetStatusResponse response) const {
  response.set_healthy(response.healthy() && healthy());
  response.set_model(model_name_);
  v1::RouterStatus& own = *response.mutable_router();
  own.set_id(id_);
  own.set_release(Version());
  metrics_.Report(own);
  return response;
}

absl::StatusOr<Survey> Router::TakeSurvey() const {
  const Registry* workers = registry();
  if (workers == nullptr) return Unavailable("the router is starting");
  return workers->TakeSurvey();
}

}  // namespace baton::router
