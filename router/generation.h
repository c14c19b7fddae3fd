// One request, from its arrival to its last token, behind every front end.
#ifndef BATON_ROUTER_GENERATION_H_
#define BATON_ROUTER_GENERATION_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/inference.pb.h"
#include "router/caller.h"
#include "router/output.h"
#include "router/relay.h"
#include "router/request_metrics.h"
#include "router/served_model.h"
#include "router/timeline.h"
#include "router/trace_history.h"

namespace baton::router {

// A front end pulls responses with Next until one IsLast or is an error. It
// calls Cancel when it is done for any reason, and holds on to the generation
// until its last bytes are written, which is what a drain waits for. Any thread
// may call it.
class Generation : public Relay::Listener,
                   public std::enable_shared_from_this<Generation> {
 public:
  using Callback = std::function<void(absl::StatusOr<v1::GenerateResponse>)>;

  // With this many of a choice's tokens unread, its worker's stream is read no
  // further.
  static constexpr int kMaxUnreadTokens = 256;

  // `metrics` and `history` must outlive it.
  Generation(Caller caller, RequestMetrics& metrics, TraceHistory& history);

  // Checks, tokenizes and places the request, and opens the worker's stream.
  // It may take long. A failure comes out of Next. `model` and `registry` must
  // outlive the generation.
  void Start(v1::GenerateRequest request, const ServedModel& model,
             Registry& registry);

  // Cancels the request so many seconds after its arrival, if they are
  // positive. Start does this itself once it has the prompt.
  void WatchDeadline(double seconds, Registry& registry);

  // Calls `callback` once, with all of one choice's output since its last turn
  // as soon as there is some, or else with the error. That may be before Next
  // returns, or on an I/O thread, so it must not block. One call at a time.
  void Next(Callback callback);

  // Stops the workers. Unless the output was complete, Next ends in `cause`.
  // Returns whether this is what ended the request.
  bool Cancel(absl::Status cause);

  RequestView View(bool with_events) const;

  const std::string& id() const { return id_; }

 private:
  // What Start leaves for the choices. It does not change afterwards.
  struct Job {
    v1::GenerateRequest request;
    std::vector<int32_t> prompt;
    std::vector<PromptImage> images;
    // For prompt_logprobs: the prompt before room was made for its images.
    std::vector<int32_t> written;
    text::ReplyOptions reply;
    std::string cache_salt;
    uint64_t seed = 0;
    Demand demand;
    const ServedModel* model = nullptr;
    Registry* registry = nullptr;
  };
  struct Choice {
    std::weak_ptr<Relay> relay;
    std::optional<OutputBuilder> output;
    v1::GenerateResponse unread;
    std::optional<absl::Time> last_token_at;
    absl::Duration longest_gap;
    bool paused = false;
    bool finished = false;
  };

  absl::StatusOr<v1::TokenRequest> Prepare(int choice,
                                           const v1::ModelInfo& model) override;
  std::span<const PromptImage> images() const override { return job_.images; }
  bool OnEvent(int index, const v1::DecodeEvent& event) override;
  void OnFailover() override { metrics_.OnFailover(); }
  void OnFailure(absl::Status failure) override;

  absl::Status Open(v1::GenerateRequest request, const ServedModel& model,
                    Registry& registry);
  absl::Status LoadImages(const v1::GenerateRequest& request,
                          const ServedModel& model);
  bool HasEnded() const ABSL_LOCKS_EXCLUDED(mutex_);
  void StartChoice(int index, Demand demand);
  void Record(Choice& choice, const v1::DecodeEvent& event)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(absl::Status outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Hands over what is ready, and resumes a paused stream that may go on.
  void Flush() ABSL_LOCKS_EXCLUDED(mutex_);

  const std::string id_;
  const absl::Time arrived_at_;
  RequestMetrics& metrics_;
  TraceHistory& history_;
  const std::shared_ptr<Timeline> timeline_;
  Caller caller_;  // Only its permit changes, under the mutex.
  Job job_;

  mutable absl::Mutex mutex_;
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mutex_);
  std::vector<Choice> choices_ ABSL_GUARDED_BY(mutex_);
  // Those with unread output, in the order in which it came.
  std::deque<int> ready_ ABSL_GUARDED_BY(mutex_);
  int begun_ ABSL_GUARDED_BY(mutex_) = 0;  // Choices that Next has given.
  size_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
  v1::ModelInfo first_model_ ABSL_GUARDED_BY(mutex_);
  bool has_token_ ABSL_GUARDED_BY(mutex_) = false;
  v1::Usage usage_ ABSL_GUARDED_BY(mutex_);
  Callback callback_ ABSL_GUARDED_BY(mutex_);
};

inline bool IsLast(const v1::GenerateResponse& response) {
  return response.has_usage();
}

}  // namespace baton::router

#endif  // BATON_ROUTER_GENERATION_H_
