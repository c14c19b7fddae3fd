// Finds the few workers of one role that are worth considering for a prompt, at
// a cost that hardly grows with the fleet.
#ifndef BATON_ROUTER_SHORTLIST_H_
#define BATON_ROUTER_SHORTLIST_H_

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "router/placement.h"
#include "router/prefix_index.h"

namespace baton::router {

class Shortlist {
 public:
  // Indices of workers are below `workers`.
  explicit Shortlist(size_t workers)
      : held_(workers), coming_(workers), delays_(workers) {}

  void AddWorker() {
    held_.AddWorker();
    coming_.AddWorker();
    delays_.emplace_back();
  }

  // What workers say that they hold.
  PrefixIndex& held() { return held_; }
  // The prompts of this router's live requests, which they will soon hold.
  PrefixIndex& coming() { return coming_; }

  // Call it after any change to the worker.
  void Update(int index, const Candidate& worker);

  // Appends, in order of index, the least busy workers and some that hold most
  // of the prompt; or every usable one, if `all` is set or they are few.
  void Append(const PromptPages& prompt, bool all,
              std::vector<Option>& options);

 private:
  void AddHolders(const PrefixIndex& index, const PromptPages& prompt,
                  std::vector<int>& chosen);

  PrefixIndex held_;
  PrefixIndex coming_;
  std::vector<std::optional<double>> delays_;  // Of the usable.
  std::set<std::pair<double, int>> by_delay_;
  size_t turn_ = 0;  // Takes the many holders of a common prefix in turn.
};

}  // namespace baton::router

#endif  // BATON_ROUTER_SHORTLIST_H_
