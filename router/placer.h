// Places requests, and keeps count of what it has asked of each worker.
#ifndef BATON_ROUTER_PLACER_H_
#define BATON_ROUTER_PLACER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "baton/v1/worker.pb.h"
#include "router/placement.h"
#include "router/shortlist.h"

namespace baton::router {

// Has no clock, lock or RPC; Fleet drives it. Workers are named by their index.
class Placer {
 public:
  explicit Placer(const std::vector<bool>& is_prefill);

  const Candidate& worker(int index) const { return candidates_[index]; }
  // That of the worker which became usable last; 0 before any has.
  int page_size() const { return page_size_; }

  // Puts a worker of which nothing is known at `index`, which is that of an
  // idle and unusable one, or is one past the last.
  void Reset(int index, bool is_prefill);
  // Whether none of this router's requests counts against it.
  bool idle(int index) const {
    return accounts_[index].requests == 0 && accounts_[index].tokens == 0;
  }

  void OnStatus(int index, const v1::WorkerStatus& status);
  void SetUsable(int index, bool usable);
  // With no path, the link cannot be used.
  void SetLink(int decode, int prefill, const v1::LinkPath* path);
  void CountLinking(int decode, int change);
  void OnCache(int index, const v1::CacheEvents& events);
  void ForgetCache(int index);

  // The request counts against its workers until OnPromptDone and OnEnd have
  // each been called, in either order.
  std::optional<Placement> Assign(const Demand& demand);
  void OnPromptDone(const Placement& placement);
  void OnEnd(const Placement& placement);

 private:
  // A worker's own figures lag, so a burst would all go to one worker. They are
  // used only for what other routers sent.
  struct Account {
    int requests = 0;
    int64_t tokens = 0;
    int foreign_requests = 0;
    int64_t foreign_tokens = 0;
    int64_t unpinned_tokens = INT64_MAX;
    int page_size = 0;
    double bytes_per_token = 1;
  };

  Shortlist& ListOf(int index);
  std::optional<Placement> PlaceAmong(bool all, const Demand& demand);
  void Charge(int index, int requests, int64_t tokens);

  std::vector<Candidate> candidates_;
  std::vector<Account> accounts_;
  Shortlist prefills_;
  Shortlist decodes_;
  int page_size_ = 0;
  // Prompt tokens a second, as last reported by any worker of the role.
  double prefill_speed_ = 0;
  double decode_speed_ = 0;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_PLACER_H_
