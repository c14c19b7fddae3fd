// From a JPEG, PNG or WebP file to the pixels that a model's processor makes of
// it. Any thread may call these. Every failure is InvalidArgument, with a
// clause that says what is wrong with "it".
#ifndef BATON_TEXT_IMAGE_IMAGE_H_
#define BATON_TEXT_IMAGE_IMAGE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/image_format.h"

namespace baton::text {

// What turns the stored pixels upright: the mirrors first.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;
};

struct ImageHeader {
  enum class Codec : uint8_t { kJpeg, kPng, kWebp };
  Codec codec = Codec::kJpeg;
  ImageSize stored;
  Orientation orientation;
  // At least the memory that decoding takes, beside the file and the result.
  int64_t working_bytes = 0;

  ImageSize upright() const {
    return orientation.transpose ? ImageSize{stored.height, stored.width}
                                 : stored;
  }
};

// Decodes nothing, and takes time at most linear in the file's length.
absl::StatusOr<ImageHeader> InspectImage(std::string_view file);

// The upright image at `size`: red, green and blue bytes, row by row from the
// top. `header` is that of `file`.
absl::StatusOr<std::string> DecodeImage(std::string_view file,
                                        const ImageHeader& header,
                                        ImageSize size);

}  // namespace baton::text

#endif  // BATON_TEXT_IMAGE_IMAGE_H_
