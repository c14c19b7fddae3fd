// The router as its front ends see it.
#ifndef BATON_ROUTER_ROUTER_H_
#define BATON_ROUTER_ROUTER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/live_set.h"
#include "router/caller.h"
#include "router/generation.h"
#include "router/registry.h"
#include "router/served_model.h"
#include "router/task_pool.h"
#include "router/trace_history.h"

namespace baton::router {

// Any thread may call it. It refuses requests until Start, so that the ports
// can be bound before the tokenizer is loaded. Stop the front ends before
// destroying it.
class Router {
 public:
  explicit Router(std::string model_name, const std::string& id = "router");
  ~Router();

  // Call it once. `on_health` is told of healthy() now and whenever it has
  // changed, until Withdraw or BeginDrain returns. It must not call the router.
  void Start(ServedModel model, RegistryOptions options,
             std::function<void(bool)> on_health);

  // Does not block. A refusal, like any failure, comes out of Next.
  std::shared_ptr<Generation> Generate(v1::GenerateRequest request,
                                       Caller caller = {});

  // From now on health is false, but requests are still served.
  void Withdraw();
  // From now on new requests are refused, and health is false.
  void BeginDrain();
  // Whether the front ends were done with every request within `timeout`.
  bool AwaitIdle(absl::Duration timeout) const;
  // Fails every request that is still running.
  void CancelAll();

  // Oldest first, and without their events.
  std::vector<RequestView> LiveRequests() const;
  // A live or a recent one.
  std::optional<RequestView> FindRequest(const std::string& id) const;
  // Returns whether the request was live.
  bool Cancel(const std::string& id, absl::Status cause);

  bool healthy() const;
  // Unavailable while starting or draining.
  absl::StatusOr<const ServedModel*> model() const;
  // False if responses have token ids but no text.
  bool has_tokenizer() const;
  const std::string& model_name() const { return model_name_; }
  const std::string& id() const { return id_; }
  v1::ListModelsResponse ListModels() const;
  // Blocks while it asks the workers.
  v1::GetStatusResponse GetStatus() const;
  // The same from the workers' latest reports, at once. Unlike GetStatus it
  // never mixes fresh and stale figures, so a counter cannot step back.
  v1::GetStatusResponse LastStatus() const;
  // Unavailable while starting.
  absl::StatusOr<Survey> TakeSurvey() const;

  // In Prometheus's text format.
  std::string FormatRequestMetrics() const { return metrics_.Format(); }

  // For a front end's own slow work.
  TaskPool& pool() { return pool_; }
  // For work on `request`. Images have threads of their own, so that decoding
  // them delays no text, and so have remote ones, so that a slow host delays no
  // other.
  TaskPool& PoolFor(const v1::GenerateRequest& request);

 private:
  absl::Status Admit(const std::shared_ptr<Generation>& generation,
                     v1::GenerateRequest request);
  std::shared_ptr<Generation> FindGeneration(const std::string& id) const;
  Registry* registry() const;
  v1::GetStatusResponse WithOwnStatus(v1::GetStatusResponse response) const;
  // Unavailable while starting or draining.
  absl::StatusOr<Registry*> Serving() const;

  const std::string model_name_;
  const std::string id_;
  mutable absl::Mutex mutex_;
  bool fleet_healthy_ ABSL_GUARDED_BY(mutex_) = false;
  bool withdrawn_ ABSL_GUARDED_BY(mutex_) = false;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  std::function<void(bool)> on_health_ ABSL_GUARDED_BY(mutex_);
  // Start sets these two, and they never change afterwards.
  ServedModel model_;
  std::unique_ptr<Registry> registry_ ABSL_GUARDED_BY(mutex_);
  RequestMetrics metrics_;
  TraceHistory history_;
  LiveSet<Generation> generations_;
  // Last: their tasks use the rest, and those of the last post to the others.
  TaskPool fetch_pool_;
  TaskPool image_pool_;
  TaskPool pool_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_ROUTER_H_
