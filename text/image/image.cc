#include "text/image/image.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/status.h"
#include "text/image/codecs.h"
#include "text/image/metadata.h"
#include "text/image/resize.h"

namespace baton::text {
namespace {

using namespace std::string_view_literals;
using Codec = ImageHeader::Codec;

constexpr int32_t kMaxSide = 65535;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view name;
};

constexpr Signature kOtherFiles[] = {{0, "GIF8", "a GIF file"},
                                     {0, "BM", "a BMP file"},
                                     {0, "II*\0"sv, "a TIFF file"},
                                     {0, "MM\0*"sv, "a TIFF file"},
                                     {0, "%PDF", "a PDF file"},
                                     {0, "<", "SVG, HTML or other markup"},
                                     {4, "ftypavif", "an AVIF file"},
                                     {4, "ftyphei", "a HEIC file"},
                                     {4, "ftypmif1", "a HEIC file"},
                                     {4, "ftyp", "video or audio"},
                                     {0, "\x1A\x45\xDF\xA3", "video or audio"},
                                     {8, "AVI ", "video"},
                                     {8, "WAVE", "audio"},
                                     {0, "ID3", "audio"},
                                     {0, "OggS", "audio"}};

bool HasAt(std::string_view file, size_t offset, std::string_view bytes) {
  return file.size() >= offset && file.substr(offset).starts_with(bytes);
}

// The contents decide: clients often name the wrong media type.
absl::StatusOr<ImageHeader> InspectByContents(std::string_view file) {
  if (file.starts_with("\xFF\xD8\xFF")) return InspectJpeg(file);
  if (file.starts_with("\x89PNG")) return InspectPng(file);
  if (file.starts_with("RIFF") && HasAt(file, 8, "WEBP")) {
    return InspectWebp(file);
  }
  if (file.empty()) return InvalidArgument("it is empty");
  for (const Signature& other : kOtherFiles) {
    if (HasAt(file, other.offset, other.bytes)) {
      return InvalidArgument("it is {}; send a JPEG, PNG or WebP image",
                             other.name);
    }
  }
  return InvalidArgument("it is corrupt, or not a JPEG, PNG or WebP image");
}

bool HasOneColour(const Bitmap& rgba) {
  const uint8_t* pixels = rgba.Row(0);
  for (int64_t i = 1; i < rgba.size.pixels(); ++i) {
    if (std::memcmp(pixels + 4 * i, pixels, 3) != 0) return false;
  }
  return true;
}

// Whether the picture is in the alpha channel alone, as black writing on a
// transparent ground is.
bool IsStencil(const Bitmap& rgba) {
  if (!HasOneColour(rgba)) return false;
  const uint8_t* alphas = rgba.Row(0) + 3;
  for (int64_t i = 1; i < rgba.size.pixels(); ++i) {
    if (alphas[4 * i] != alphas[0]) return true;
  }
  return false;
}

// The processors drop alpha. That would leave a stencil blank, so it is put on
// a ground that it stands out from.
void RemoveAlpha(Bitmap& bitmap) {
  uint8_t* pixels = bitmap.Row(0);
  const bool stencil = IsStencil(bitmap);
  const int ground = *std::min_element(pixels, pixels + 3) < 192 ? 255 : 0;
  for (int64_t i = 0; i < bitmap.size.pixels(); ++i) {
    const int alpha = stencil ? pixels[4 * i + 3] : 255;
    for (int c = 0; c < 3; ++c) {
      pixels[3 * i + c] = static_cast<uint8_t>(
          (pixels[4 * i + c] * alpha + ground * (255 - alpha) + 127) / 255);
    }
  }
  bitmap.channels = 3;
  bitmap.bytes.resize(bitmap.size.pixels() * 3);
}

}  // namespace

absl::StatusOr<ImageHeader> InspectImage(std::string_view file) {
  BATON_ASSIGN_OR_RETURN(ImageHeader header, InspectByContents(file));
  if (std::max(header.stored.width, header.stored.height) > kMaxSide) {
    return InvalidArgument(
        "it is {} by {} pixels, and the limit for a side is {}",
        header.stored.width, header.stored.height, kMaxSide);
  }
  const ImageMetadata metadata = ReadMetadata(header.codec, file);
  if (metadata.animated) {
    return InvalidArgument(
        "it is an animation, and video is not supported; send one frame");
  }
  header.orientation = metadata.orientation;
  header.working_bytes += header.stored.pixels() * 3;  // Half resized.
  return header;
}

absl::StatusOr<std::string> DecodeImage(std::string_view file,
                                        const ImageHeader& header,
                                        ImageSize size) {
  const auto decode = header.codec == Codec::kJpeg  ? DecodeJpeg
                      : header.codec == Codec::kPng ? DecodePng
                                                    : DecodeWebp;
  BATON_ASSIGN_OR_RETURN(Bitmap bitmap, decode(file));
  if (bitmap.channels == 4) RemoveAlpha(bitmap);
  return Resize(std::move(bitmap), header.orientation, size).bytes;
}

}  // namespace baton::text
