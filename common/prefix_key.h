// Names a full page by everything that decides its contents.
#ifndef BATON_ENGINE_CACHE_PREFIX_KEY_H_
#define BATON_ENGINE_CACHE_PREFIX_KEY_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "common/prompt_image.h"

namespace baton {

// SHA-256 of the previous page's key, this page's tokens and the images that
// reach into it. It is a cryptographic hash because clients choose the tokens,
// and a collision would answer one from another's cache.
using PrefixKey = std::array<uint8_t, 32>;

// The start of a key: enough to place requests by, where a collision costs only
// time.
using PrefixId = uint64_t;
PrefixId IdOf(const PrefixKey& key);

// Names what a vision tower makes of these pixels, for requests with `salt`.
ImageDigest DigestOfImage(std::string_view salt, int32_t width, int32_t height,
                          std::string_view pixels);

// Appends to `keys` those of the full pages of `tokens` that it lacks.
void ExtendPrefixKeys(std::string_view salt, std::span<const int32_t> tokens,
                      std::span<const PromptImage> images, int32_t page_size,
                      std::vector<PrefixKey>& keys);

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_PREFIX_KEY_H_
