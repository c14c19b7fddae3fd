// Keeps one choice's tokens coming, from whichever workers it takes.
#ifndef BATON_ROUTER_RELAY_H_
#define BATON_ROUTER_RELAY_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/worker.pb.h"
#include "router/failover.h"
#include "router/registry.h"
#include "router/timeline.h"

namespace baton::router {

// It owns itself, and its listener, from Start until its last worker is done.
// Any thread may call it.
class Relay : public std::enable_shared_from_this<Relay> {
 public:
  // Called from one thread at a time, with no lock held. It must not block.
  class Listener {
   public:
    virtual ~Listener() = default;

    // The request for a worker with this model. Called for each worker until
    // the first token, since defaults and limits are the worker's.
    virtual absl::StatusOr<v1::TokenRequest> Prepare(
        int choice, const v1::ModelInfo& model) = 0;
    // Sent beside each request, so that only a call in flight has a copy.
    virtual std::span<const PromptImage> images() const = 0;
    // Returns whether to read on; if not, Resume must follow.
    virtual bool OnEvent(int choice, const v1::DecodeEvent& event) = 0;
    virtual void OnFailover() = 0;
    virtual void OnFailure(absl::Status failure) = 0;
  };

  // `registry` must outlive it, and `timeline` the listener. A demand with
  // weights counts as admitted.
  Relay(std::shared_ptr<Listener> listener, int choice, Demand demand,
        Registry& registry, Timeline& timeline);

  void Start();
  void Resume();
  // Stops the worker. The listener may still get a call that is under way.
  void Cancel();

 private:
  class Stream;

  void Place();
  absl::Status Open();
  bool OnEvent(const v1::DecodeEvent& event);
  void OnStreamEnd(const absl::Status& failure);

  // The fields up to the mutex belong to the one attempt that is under way.
  const std::shared_ptr<Listener> listener_;
  const int choice_;
  Registry& registry_;
  Timeline& timeline_;
  Demand demand_;
  FailoverPolicy policy_;
  v1::TokenRequest request_;
  std::vector<int32_t> output_;  // What `request_` does not have yet.
  Assignment assignment_;
  bool taken_ = false;
  bool has_output_ = false;
  bool finished_ = false;

  absl::Mutex mutex_;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  std::weak_ptr<Stream> stream_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::router

#endif  // BATON_ROUTER_RELAY_H_
