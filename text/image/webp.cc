#include <webp/decode.h>

#include "common/status.h"
#include "text/image/codecs.h"

namespace baton::text {
namespace {

const uint8_t* BytesOf(std::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

absl::Status Corrupt() {
  return InvalidArgument("it is a corrupt or truncated WebP file");
}

absl::StatusOr<WebPBitstreamFeatures> FeaturesOf(std::string_view file) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(BytesOf(file), file.size(), &features) != VP8_STATUS_OK) {
    return Corrupt();
  }
  return features;
}

}  // namespace

absl::StatusOr<ImageHeader> InspectWebp(std::string_view file) {
  BATON_ASSIGN_OR_RETURN(const WebPBitstreamFeatures features,
                         FeaturesOf(file));
  const ImageSize size{features.width, features.height};
  // The lossless decoder, which also serves alpha, has a copy of its own.
  return ImageHeader{.codec = ImageHeader::Codec::kWebp,
                     .stored = size,
                     .working_bytes = size.pixels() * 9};
}

absl::StatusOr<Bitmap> DecodeWebp(std::string_view file) {
  BATON_ASSIGN_OR_RETURN(const WebPBitstreamFeatures features,
                         FeaturesOf(file));
  const bool alpha = features.has_alpha != 0;
  Bitmap bitmap({features.width, features.height}, alpha ? 4 : 3);
  const auto decode = alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(BytesOf(file), file.size(), bitmap.Row(0), bitmap.bytes.size(),
             static_cast<int>(bitmap.row_bytes())) == nullptr) {
    return Corrupt();
  }
  return bitmap;
}

}  // namespace baton::text
