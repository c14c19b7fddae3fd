// One request, from its arrival to its last token, behind every front end.
#ifndef BATON_ROUTER_GENERATION_H_
#define BATON_ROUTER_GENERATION_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/inference.pb.h"
#include "router/output.h"
#include "router/registry.h"
#include "router/served_model.h"

namespace baton::router {

// A front end pulls responses with Next until one has a finish_reason or is an
// error. It calls Cancel when it is done for any reason, and holds on to the
// generation until its last bytes are written, which is what a drain waits for.
// Any thread may call it.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  using Callback = std::function<void(absl::StatusOr<v1::GenerateResponse>)>;

  // With this many tokens unread, the worker's stream is read no further.
  static constexpr int kMaxUnreadTokens = 256;
  // A request that a decode worker drops before its first token is placed
  // again, on one that it has not been to, at most this often.
  static constexpr int kMaxRetries = 2;

  Generation();

  // Checks, tokenizes and places the request, and opens the worker's stream.
  // It may take long. A failure comes out of Next. `model` and `registry` must
  // outlive the generation.
  void Start(v1::GenerateRequest request, const ServedModel& model,
             Registry& registry);

  // Calls `callback` once, with all the output since the last call as soon as
  // there is some, or else with the error. That may be before Next returns, or
  // on an I/O thread, so it must not block. One call at a time.
  void Next(Callback callback);

  // Stops the workers. Unless the output was complete, Next ends in `cause`.
  void Cancel(absl::Status cause);

 private:
  struct Job;
  class Stream;

  absl::Status Open(v1::GenerateRequest request, const ServedModel& model,
                    Registry& registry);
  absl::Status Place(const std::shared_ptr<Job>& job);
  // `failure` is what the client is told, unless the output was complete.
  void OnStreamEnd(absl::Status failure);
  // Returns whether to read on.
  bool OnEvent(const v1::DecodeEvent& event);
  void End(absl::Status outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Hands over what is ready, and resumes a paused stream that may go on.
  void Flush() ABSL_LOCKS_EXCLUDED(mutex_);

  const std::string id_;
  absl::Mutex mutex_;
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mutex_);
  // Held only while the request could still be placed again.
  std::shared_ptr<Job> job_ ABSL_GUARDED_BY(mutex_);
  std::optional<OutputBuilder> output_ ABSL_GUARDED_BY(mutex_);
  v1::GenerateResponse unread_ ABSL_GUARDED_BY(mutex_);
  Callback callback_ ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<Stream> stream_ ABSL_GUARDED_BY(mutex_);
  bool paused_ ABSL_GUARDED_BY(mutex_) = false;
  LoadTicket decode_load_ ABSL_GUARDED_BY(mutex_);
  LoadTicket prefill_load_ ABSL_GUARDED_BY(mutex_);
};

inline bool IsLast(const v1::GenerateResponse& response) {
  return response.has_usage();
}

}  // namespace baton::router

#endif  // BATON_ROUTER_GENERATION_H_
