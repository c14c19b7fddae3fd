// Which workers hold which pages.
#ifndef BATON_ROUTER_PREFIX_INDEX_H_
#define BATON_ROUTER_PREFIX_INDEX_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "common/prefix_key.h"

namespace baton::router {

// No call's cost grows with the number of workers.
class PrefixIndex {
 public:
  enum class Tier : uint8_t { kPool, kHost };

  explicit PrefixIndex(size_t workers) : held_(workers) {}

  void AddWorker() { held_.emplace_back(); }

  // A page stays until it has been removed from each tier as often as it was
  // added.
  void Add(int worker, std::span<const PrefixId> pages,
           Tier tier = Tier::kPool);
  void Remove(int worker, std::span<const PrefixId> pages,
              Tier tier = Tier::kPool);
  void Clear(int worker);

  // How many of a prompt's leading pages the worker holds in either tier, or
  // any worker does, or the worker's pool does. Caches evict a prefix from its
  // end, so these bisect.
  size_t Depth(int worker, std::span<const PrefixId> prompt) const;
  size_t Depth(std::span<const PrefixId> prompt) const;
  size_t DepthInPool(int worker, std::span<const PrefixId> prompt) const;

  // In no order.
  std::span<const int> Holders(PrefixId page) const;

 private:
  struct Holding {
    int& count(Tier tier) { return tier == Tier::kPool ? in_pool : on_host; }
    bool empty() const { return in_pool == 0 && on_host == 0; }

    int in_pool = 0;
    int on_host = 0;
    int place = 0;  // Among the page's holders.
  };

  void Unlist(PrefixId page, int place);

  std::vector<absl::flat_hash_map<PrefixId, Holding>> held_;
  absl::flat_hash_map<PrefixId, absl::InlinedVector<int, 2>> holders_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_PREFIX_INDEX_H_
