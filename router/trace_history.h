// The timelines of the requests that ended last.
#ifndef BATON_ROUTER_TRACE_HISTORY_H_
#define BATON_ROUTER_TRACE_HISTORY_H_

#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"

namespace baton::router {

class Timeline;

// Any thread may call it, with any lock held.
class TraceHistory {
 public:
  // Of troubled requests, and as many of the others: a flood of those must not
  // push out the few that an operator will ask about.
  static constexpr size_t kKept = 4096;

  void Add(const std::string& id, std::shared_ptr<const Timeline> timeline,
           bool troubled);
  // Null if there is none.
  std::shared_ptr<const Timeline> Find(std::string_view id) const;

 private:
  struct Entry {
    std::string id;
    std::shared_ptr<const Timeline> timeline;
  };

  mutable absl::Mutex mutex_;
  std::deque<Entry> ordinary_ ABSL_GUARDED_BY(mutex_);
  std::deque<Entry> troubled_ ABSL_GUARDED_BY(mutex_);
};

// A request's own id, from the way that a reply ("chatcmpl-ID", "msg_ID") or a
// worker's log ("ID-2") gives it.
std::string BareRequestId(std::string_view text);

}  // namespace baton::router

#endif  // BATON_ROUTER_TRACE_HISTORY_H_
