#include "engine/sequence.h"

#include <algorithm>
#include <utility>

namespace baton {

Sequence::Sequence(Request from, HandOff hand_off, int32_t page_size)
    : request(std::move(from)),
      hand_off(hand_off),
      tokens(std::exchange(request.prompt, {})),
      pages_announced(request.first_exported_page) {
  request.sampling.prompt_length = static_cast<int32_t>(tokens.size());
  std::vector<int32_t>& stops = request.stop_tokens;
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  ExtendPrefixKeys(request.cache_salt, tokens, page_size, keys);
}

}  // namespace baton
