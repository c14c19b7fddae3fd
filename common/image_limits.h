// What a router accepts of images. `baton up` takes the same flags.
#ifndef BATON_COMMON_IMAGE_LIMITS_H_
#define BATON_COMMON_IMAGE_LIMITS_H_

#include <string>
#include <vector>

#include "common/flags.h"

namespace baton {

struct ImageLimits {
  int count = 32;         // In one request.
  int bytes = 20 << 20;   // Of one file.
  int pixels = 1 << 26;   // Of one image, before it is resized.
  int memory_mib = 4096;  // For the resized images of all running requests.
  // From which URLs may be fetched: HOST, HOST:PORT or *.DOMAIN.
  std::vector<std::string> hosts;
  double fetch_timeout = 15;  // Seconds, for all of one request's URLs.
};

void AddImageFlags(Flags& flags, ImageLimits& limits);

// The flags that give `limits`.
std::vector<std::string> ImageArguments(const ImageLimits& limits);

}  // namespace baton

#endif  // BATON_COMMON_IMAGE_LIMITS_H_
