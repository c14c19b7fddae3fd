// An image as part of a prompt.
#ifndef BATON_COMMON_PROMPT_IMAGE_H_
#define BATON_COMMON_PROMPT_IMAGE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>

namespace baton {

using ImageDigest = std::array<uint8_t, 32>;

// Cheap to copy.
struct PromptImage {
  // The prompt's positions [begin, end) are its own, whatever ids they hold.
  int32_t begin = 0;
  int32_t end = 0;
  ImageDigest digest = {};  // As prefix_key.h makes it.
  int32_t width = 0;
  int32_t height = 0;
  // Resized for the model: red, green and blue bytes, row by row from the top.
  std::shared_ptr<const std::string> pixels;
};

}  // namespace baton

#endif  // BATON_COMMON_PROMPT_IMAGE_H_
