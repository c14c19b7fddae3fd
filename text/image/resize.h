#ifndef BATON_TEXT_IMAGE_RESIZE_H_
#define BATON_TEXT_IMAGE_RESIZE_H_

#include "text/image/codecs.h"

namespace baton::text {

// Turns an RGB bitmap upright and resizes it to `size`. The bytes are those of
// torchvision's antialiased bicubic resize of the upright uint8 image on a CPU.
Bitmap Resize(Bitmap bitmap, Orientation orientation, ImageSize size);

}  // namespace baton::text

#endif  // BATON_TEXT_IMAGE_RESIZE_H_
