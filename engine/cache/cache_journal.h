// The recent changes to a prefix cache, for those who keep a copy of its index.
#ifndef BATON_ENGINE_CACHE_CACHE_JOURNAL_H_
#define BATON_ENGINE_CACHE_CACHE_JOURNAL_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "common/prefix_key.h"

namespace baton {

// What turns a copy into the cache as it is now. No page is in both lists.
struct CacheChanges {
  bool reset = false;  // The copy is to be emptied first.
  std::vector<PrefixId> added;
  std::vector<PrefixId> removed;
  int64_t cursor = 0;  // For the next question.
};

class CacheJournal {
 public:
  explicit CacheJournal(size_t capacity) : capacity_(capacity) {}

  void Note(PrefixId page, bool added);

  int64_t cursor() const { return end_; }
  // Empty if some of them have been forgotten.
  std::optional<CacheChanges> Since(int64_t cursor) const;

 private:
  struct Entry {
    PrefixId page;
    bool added;
  };

  const size_t capacity_;
  std::deque<Entry> entries_;
  int64_t end_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_CACHE_JOURNAL_H_
