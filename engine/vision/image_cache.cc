#include "engine/vision/image_cache.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

namespace baton {

ImageCache::ImageCache(int32_t blocks) : free_(blocks) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

const ImageCache::Blocks* ImageCache::Find(const ImageDigest& digest) {
  const auto found = by_digest_.find(digest);
  if (found == by_digest_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return &found->second->blocks;
}

const ImageCache::Blocks& ImageCache::Insert(const ImageDigest& digest,
                                             int32_t rows) {
  const int32_t count = BlocksFor(rows);
  while (std::ssize(free_) < count) {
    const Entry& oldest = entries_.back();
    free_.insert(free_.end(), oldest.blocks.rbegin(), oldest.blocks.rend());
    by_digest_.erase(oldest.digest);
    entries_.pop_back();
  }
  Blocks blocks(free_.end() - count, free_.end());
  free_.resize(free_.size() - count);
  std::ranges::sort(blocks);  // Neighbours are copied together.
  entries_.push_front({digest, std::move(blocks)});
  by_digest_[digest] = entries_.begin();
  return entries_.front().blocks;
}

}  // namespace baton
