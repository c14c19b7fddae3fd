// Whole pages to copy between a pool and host memory. It is plain data.
#ifndef BATON_ENGINE_CACHE_PAGE_COPY_H_
#define BATON_ENGINE_CACHE_PAGE_COPY_H_

#include <cstdint>
#include <vector>

namespace baton {

struct PageCopy {
  bool restores = false;  // Otherwise it saves.
  std::vector<int32_t> pool_pages;
  std::vector<int32_t> host_pages;  // One for each of those.
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_PAGE_COPY_H_
