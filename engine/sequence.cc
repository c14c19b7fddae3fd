#include "engine/sequence.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace baton {

Sequence::Sequence(Request from, HandOff hand_off, int32_t page_size)
    : request(std::move(from)),
      hand_off(hand_off),
      tokens(std::exchange(request.prompt, {})),
      prompt_length_(static_cast<int32_t>(tokens.size())) {
  request.sampling.prompt_length = prompt_length_ - request.resumed_tokens;
  request.min_tokens = std::max(request.min_tokens, request.resumed_tokens) -
                       request.resumed_tokens;
  constrained_length = prompt_length_;
  std::vector<int32_t>& stops = request.stop_tokens;
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  ExtendPrefixKeys(request.cache_salt, tokens, request.images, page_size, keys);
}

int32_t Sequence::ReusablePositions() const {
  return static_cast<int32_t>(scoring() ? prompt_scores.size()
                                        : tokens.size() - 1);
}

std::vector<int32_t> Sequence::DeviceTokens(int32_t begin, int32_t end,
                                            int32_t image_fill_token) const {
  std::vector<int32_t> ids(tokens.begin() + begin, tokens.begin() + end);
  for (const PromptImage& image : ImagesIn(begin, end)) {
    std::fill(ids.begin() + (std::max(image.begin, begin) - begin),
              ids.begin() + (std::min(image.end, end) - begin),
              image_fill_token);
  }
  return ids;
}

std::span<const PromptImage> Sequence::ImagesIn(int32_t begin,
                                                int32_t end) const {
  const std::vector<PromptImage>& images = request.images;
  const auto first =
      std::ranges::upper_bound(images, begin, {}, &PromptImage::end);
  return {first, std::ranges::lower_bound(first, images.end(), end, {},
                                          &PromptImage::begin)};
}

bool Sequence::IsBanned(int32_t token) const {
  return planned_outputs() < request.min_tokens &&
         std::ranges::binary_search(request.stop_tokens, token);
}

std::vector<kernels::LogitBias> Sequence::Biases() const {
  std::vector<kernels::LogitBias> biases;
  for (const kernels::LogitBias& bias : request.biases) {
    if (!IsBanned(bias.token)) biases.push_back(bias);
  }
  if (planned_outputs() >= request.min_tokens) return biases;
  for (const int32_t token : request.stop_tokens) {
    biases.push_back({token, -std::numeric_limits<float>::infinity(),
                      prompt_length_ + request.min_tokens});
  }
  return biases;
}

bool Sequence::MayDraft() const {
  // A request's last token needs no draft.
  return planned_outputs() + 1 < request.max_tokens &&
         std::ranges::none_of(request.biases,
                              [&](const kernels::LogitBias& bias) {
                                return IsBanned(bias.token);
                              });
}

}  // namespace baton
