// Decides where encoded images lie in a fixed number of rows, and which to
// forget. It never touches the rows. Not thread-safe.
#ifndef BATON_ENGINE_VISION_IMAGE_CACHE_H_
#define BATON_ENGINE_VISION_IMAGE_CACHE_H_

#include <cstdint>
#include <list>
#include <map>
#include <vector>

#include "common/prompt_image.h"

namespace baton {

class ImageCache {
 public:
  static constexpr int32_t kBlockRows = 32;
  // Block i holds an image's rows from i * kBlockRows on.
  using Blocks = std::vector<int32_t>;

  static int32_t BlocksFor(int32_t rows) {
    return (rows + kBlockRows - 1) / kBlockRows;
  }

  explicit ImageCache(int32_t blocks);

  // Null if absent. A result of either call lasts until the next Insert.
  const Blocks* Find(const ImageDigest& digest);
  // Evicts the least recently used images to make room. `digest` is absent, and
  // `rows` fit in the whole cache.
  const Blocks& Insert(const ImageDigest& digest, int32_t rows);

 private:
  struct Entry {
    ImageDigest digest;
    Blocks blocks;
  };

  std::list<Entry> entries_;  // The most recently used first.
  std::map<ImageDigest, std::list<Entry>::iterator> by_digest_;
  std::vector<int32_t> free_;
};

}  // namespace baton

#endif  // BATON_ENGINE_VISION_IMAGE_CACHE_H_
