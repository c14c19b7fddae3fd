// The three decoders. They fail as the functions of image.h do.
#ifndef BATON_TEXT_IMAGE_CODECS_H_
#define BATON_TEXT_IMAGE_CODECS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "text/image/image.h"

namespace baton::text {

// Rows from the top, with no padding.
struct Bitmap {
  Bitmap(ImageSize extent, int channel_count)
      : size(extent),
        channels(channel_count),
        bytes(extent.pixels() * channel_count, '\0') {}

  int64_t row_bytes() const { return int64_t{size.width} * channels; }
  uint8_t* Row(int64_t y) {
    return reinterpret_cast<uint8_t*>(bytes.data()) + y * row_bytes();
  }
  const uint8_t* Row(int64_t y) const {
    return reinterpret_cast<const uint8_t*>(bytes.data()) + y * row_bytes();
  }

  ImageSize size;
  int channels;  // Red, green, blue and perhaps alpha.
  std::string bytes;
};

// These leave the header's orientation unset.
absl::StatusOr<ImageHeader> InspectJpeg(std::string_view file);
absl::StatusOr<ImageHeader> InspectPng(std::string_view file);
absl::StatusOr<ImageHeader> InspectWebp(std::string_view file);

absl::StatusOr<Bitmap> DecodeJpeg(std::string_view file);
absl::StatusOr<Bitmap> DecodePng(std::string_view file);
absl::StatusOr<Bitmap> DecodeWebp(std::string_view file);

}  // namespace baton::text

#endif  // BATON_TEXT_IMAGE_CODECS_H_
