// The arithmetic is in doubles, step for step as the processors have it: a
// different rounding would give an image another number of tokens.
#include <algorithm>
#include <cmath>

#include "common/image_format.h"
#include "common/status.h"

namespace baton {
namespace {

constexpr int kMiniMaxAspectLimit = 200;

int32_t Floor(double value) { return static_cast<int32_t>(std::floor(value)); }
int32_t Ceil(double value) { return static_cast<int32_t>(std::ceil(value)); }

ImageSize KimiSize(const ImageFormat& format, ImageSize size) {
  const double patches =
      static_cast<double>(std::max(1, size.height / format.patch_size)) *
      std::max(1, size.width / format.patch_size);
  const int32_t longest = format.max_side_patches * format.patch_size;
  const double scale = std::min(
      {1.0, std::sqrt(format.max_patches / patches),
       static_cast<double>(longest) / std::max(size.width, size.height)});
  const auto scaled = [&](int32_t side) {
    return std::clamp(Floor(side * scale), 1, longest);
  };
  return {scaled(size.width), scaled(size.height)};
}

// The budget counts an image's whole patches only, so a side may be one patch
// over it before padding.
int32_t MaxKimiTokens(const ImageFormat& format) {
  const int32_t merge = format.merge_size;
  const double longest = format.max_side_patches;
  int32_t most = 1;
  for (int32_t rows = 1; (rows - 1) * merge < longest; ++rows) {
    const double counted = (rows - 1) * merge - 1;
    const double across =
        counted > 0 ? std::min(longest, 1 + format.max_patches / counted)
                    : longest;
    most = std::max(most, rows * Ceil(across / merge));
  }
  return most;
}

ImageSize GemmaSize(const ImageFormat& format, ImageSize size) {
  const int32_t unit = format.token_side();
  const double budget = static_cast<double>(format.max_patches) *
                        format.patch_size * format.patch_size;
  const double scale = std::sqrt(budget / static_cast<double>(size.pixels()));
  int32_t columns = Floor(scale * size.width / unit);
  int32_t rows = Floor(scale * size.height / unit);
  if (rows == 0) {
    rows = 1;
    columns = std::min(size.width / size.height, MaxImageTokens(format));
  } else if (columns == 0) {
    columns = 1;
    rows = std::min(size.height / size.width, MaxImageTokens(format));
  }
  return {columns * unit, rows * unit};
}

absl::StatusOr<ImageSize> MiniMaxSize(const ImageFormat& format,
                                      ImageSize size) {
  if (std::max(size.width, size.height) >
      int64_t{kMiniMaxAspectLimit} * std::min(size.width, size.height)) {
    return InvalidArgument(
        "it is {} by {} pixels, and this model takes no image with one side "
        "over {} times the other",
        size.width, size.height, kMiniMaxAspectLimit);
  }
  const int32_t unit = format.token_side();
  const auto each_side = [&](auto tokens) {
    return ImageSize{tokens(size.width) * unit, tokens(size.height) * unit};
  };
  const auto pixels = static_cast<double>(size.pixels());
  const ImageSize nearest = each_side([&](double side) {
    return static_cast<int32_t>(std::nearbyint(side / unit));
  });
  if (nearest.pixels() > format.max_pixels) {
    const double shrink = std::sqrt(pixels / format.max_pixels);
    return each_side(
        [&](double side) { return std::max(1, Floor(side / shrink / unit)); });
  }
  if (nearest.pixels() < format.min_pixels) {
    const double grow = std::sqrt(format.min_pixels / pixels);
    return each_side([&](double side) { return Ceil(side * grow / unit); });
  }
  return nearest;
}

// A strip keeps one row of tokens, and a small image is rounded up.
int32_t MaxMiniMaxTokens(const ImageFormat& format) {
  const double area = std::pow(format.token_side(), 2);
  const double most = format.max_pixels / area;
  const double least = format.min_pixels / area;
  return Floor(std::max({most, std::sqrt(most * kMiniMaxAspectLimit),
                         least + 1 + std::sqrt(least * kMiniMaxAspectLimit) +
                             std::sqrt(least / kMiniMaxAspectLimit)}));
}

}  // namespace

absl::StatusOr<ImageSize> ResizedSize(const ImageFormat& format,
                                      ImageSize size) {
  if (size.width <= 0 || size.height <= 0) {
    return InvalidArgument("it has no pixels");
  }
  if (format.family == ImageFormat::Family::kKimi) {
    return KimiSize(format, size);
  }
  if (format.family == ImageFormat::Family::kGemma) {
    return GemmaSize(format, size);
  }
  return MiniMaxSize(format, size);
}

absl::StatusOr<int32_t> ImageTokens(const ImageFormat& format,
                                    ImageSize resized) {
  const int64_t unit = format.token_side();
  const int64_t columns = (resized.width + unit - 1) / unit;
  const int64_t rows = (resized.height + unit - 1) / unit;
  const bool whole = resized.width % unit == 0 && resized.height % unit == 0;
  if (resized.width <= 0 || resized.height <= 0 ||
      (!whole && format.family != ImageFormat::Family::kKimi) ||
      columns * rows > MaxImageTokens(format)) {
    return InvalidArgument(
        "this model's processor resizes no image to {} by {} pixels",
        resized.width, resized.height);
  }
  return static_cast<int32_t>(columns * rows);
}

int32_t MaxImageTokens(const ImageFormat& format) {
  if (format.family == ImageFormat::Family::kKimi) return MaxKimiTokens(format);
  if (format.family == ImageFormat::Family::kGemma) {
    return format.max_patches / (format.merge_size * format.merge_size);
  }
  return MaxMiniMaxTokens(format);
}

}  // namespace baton
