#include "common/image_limits.h"

#include <fmt/core.h>

namespace baton {

void AddImageFlags(Flags& flags, ImageLimits& limits) {
  flags.Add("--max-images", limits.count, 0, 1024,
            "The most images in a request");
  flags.Add("--max-image-bytes", limits.bytes, 1, 60 << 20,
            "The largest image file");
  flags.Add("--max-image-pixels", limits.pixels, 1, 1 << 28,
            "The most pixels in an image, before it is resized");
  flags.Add("--image-memory-mib", limits.memory_mib, 1, 1 << 20,
            "What a router keeps of running requests' resized images");
  flags.AddList("--image-hosts", limits.hosts,
                "Fetch image URLs from these: HOST, HOST:PORT or *.DOMAIN "
                "[none: only inline images]");
  flags.Add("--image-fetch-timeout", limits.fetch_timeout, 0.01, 60.0,
            "Seconds for fetching all of a request's images");
}

std::vector<std::string> ImageArguments(const ImageLimits& limits) {
  std::vector<std::string> words = {
      fmt::format("--max-images={}", limits.count),
      fmt::format("--max-image-bytes={}", limits.bytes),
      fmt::format("--max-image-pixels={}", limits.pixels),
      fmt::format("--image-memory-mib={}", limits.memory_mib),
      fmt::format("--image-fetch-timeout={}", limits.fetch_timeout)};
  for (const std::string& host : limits.hosts) {
    if (!host.empty()) words.push_back("--image-hosts=" + host);
  }
  return words;
}

}  // namespace baton
