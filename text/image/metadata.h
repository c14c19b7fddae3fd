// What an image file says beside its pixels.
#ifndef BATON_TEXT_IMAGE_METADATA_H_
#define BATON_TEXT_IMAGE_METADATA_H_

#include <string_view>

#include "text/image/image.h"

namespace baton::text {

struct ImageMetadata {
  Orientation orientation;  // From EXIF, or else from XMP.
  bool animated = false;
};

// Safe for any bytes. Damaged metadata counts as absent, as it does in viewers.
ImageMetadata ReadMetadata(ImageHeader::Codec codec, std::string_view file);

}  // namespace baton::text

#endif  // BATON_TEXT_IMAGE_METADATA_H_
