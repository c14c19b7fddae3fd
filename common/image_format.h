// How a model's processor sizes an image and writes it into a prompt. Routers
// and workers read the same files, and so agree.
#ifndef BATON_COMMON_IMAGE_FORMAT_H_
#define BATON_COMMON_IMAGE_FORMAT_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

struct ImageSize {
  int32_t width = 0;
  int32_t height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

struct ImageFormat {
  enum class Family {
    kKimi,     // Only shrinks. The worker pads to whole tokens with zero bytes.
    kGemma,    // Scales to fill `max_patches`, in whole tokens.
    kMiniMax,  // Rounds to whole tokens, between two numbers of pixels.
  };
  Family family = Family::kKimi;

  int32_t patch_size = 0;
  int32_t merge_size = 0;  // A token is a square of this many patches a side.
  // The tower's input is (byte * rescale - mean) / deviation, by channel.
  float rescale = 1.0f / 255;
  std::array<float, 3> mean = {0, 0, 0};
  std::array<float, 3> deviation = {1, 1, 1};

  int32_t max_patches = 0;       // Kimi and Gemma.
  int32_t max_side_patches = 0;  // Kimi.
  int32_t min_pixels = 0;        // MiniMax, as is the next.
  int32_t max_pixels = 0;

  // The id at an image's positions. It need not be in the vocabulary.
  int32_t placeholder = 0;
  // What the processor puts around them, where config.json says; else -1.
  int32_t opener = -1;
  int32_t closer = -1;
  // The placeholders of video and audio.
  std::vector<int32_t> other_placeholders;

  // The side of a token's square, in pixels.
  int32_t token_side() const { return patch_size * merge_size; }
};

// From config.json and processor_config.json or preprocessor_config.json. None
// if the model takes no images. Without a processor's file Kimi and Gemma get
// their processors' defaults, and MiniMax takes no images.
absl::StatusOr<std::optional<ImageFormat>> ReadImageFormat(
    const std::string& model_dir);

// What an image of `size` is resized to. InvalidArgument if the processor
// refuses its shape.
absl::StatusOr<ImageSize> ResizedSize(const ImageFormat& format,
                                      ImageSize size);

// The positions that a resized image fills. InvalidArgument unless its sides
// are positive, whole tokens if they must be, and within MaxImageTokens().
absl::StatusOr<int32_t> ImageTokens(const ImageFormat& format,
                                    ImageSize resized);

int32_t MaxImageTokens(const ImageFormat& format);

}  // namespace baton

#endif  // BATON_COMMON_IMAGE_FORMAT_H_
