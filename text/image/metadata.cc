#include "text/image/metadata.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "text/unicode.h"

namespace baton::text {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifPrefix = "Exif\0\0"sv;

// By EXIF's number, from 1.
constexpr Orientation kOrientations[] = {
    {},
    {.mirror_x = true},
    {.mirror_x = true, .mirror_y = true},
    {.mirror_y = true},
    {.transpose = true},
    {.mirror_y = true, .transpose = true},
    {.mirror_x = true, .mirror_y = true, .transpose = true},
    {.mirror_x = true, .transpose = true}};

// As much of it as there is.
std::string_view Slice(std::string_view bytes, size_t at,
                       size_t count = std::string_view::npos) {
  return bytes.substr(std::min(at, bytes.size()), count);
}

enum class Endian : uint8_t { kBig, kLittle };

// 0 if it is not all there.
size_t Number(std::string_view bytes, size_t at, size_t width, Endian endian) {
  const std::string_view digits = Slice(bytes, at, width);
  if (digits.size() < width) return 0;
  size_t number = 0;
  for (size_t i = 0; i < width; ++i) {
    const char digit = digits[endian == Endian::kBig ? i : width - 1 - i];
    number = number << 8 | static_cast<uint8_t>(digit);
  }
  return number;
}

struct Blocks {
  std::string_view exif;
  std::string_view xmp;
  bool animated = false;
};

Blocks JpegBlocks(std::string_view file) {
  constexpr size_t kApp1 = 0xE1;
  constexpr size_t kStartOfScan = 0xDA;
  constexpr size_t kFirstRestart = 0xD0;
  Blocks blocks;
  for (size_t at = 2; (at = file.find('\xFF', at)) != file.npos;) {
    const size_t marker = Number(file, ++at, 1, Endian::kBig);
    if (marker == kStartOfScan) break;
    const bool has_body = marker > 1 && marker != 0xFF &&
                          (marker < kFirstRestart || marker > kStartOfScan);
    if (!has_body) continue;
    const size_t length = Number(file, at + 1, 2, Endian::kBig);
    const std::string_view body = Slice(Slice(file, at + 1, length), 2);
    if (marker == kApp1 && body.starts_with(kExifPrefix)) {
      if (blocks.exif.empty()) blocks.exif = body;
    } else if (marker == kApp1 && body.starts_with("http://ns.adobe.com/xap")) {
      blocks.xmp = body;
    }
    at += 1 + length;
  }
  return blocks;
}

Blocks PngBlocks(std::string_view file) {
  Blocks blocks;
  for (size_t at = 8; at < file.size();) {
    const size_t length = Number(file, at, 4, Endian::kBig);
    const std::string_view type = Slice(file, at + 4, 4);
    const std::string_view body = Slice(file, at + 8, length);
    if (type == "IEND") break;
    if (type == "eXIf") blocks.exif = body;
    if (type == "iTXt" && body.starts_with("XML:com.adobe.xmp")) {
      blocks.xmp = body;
    }
    if (type == "acTL") blocks.animated = Number(body, 0, 4, Endian::kBig) > 1;
    at += 12 + length;
  }
  return blocks;
}

Blocks WebpBlocks(std::string_view file) {
  Blocks blocks;
  for (size_t at = 12; at < file.size();) {
    const std::string_view type = Slice(file, at, 4);
    const size_t length = Number(file, at + 4, 4, Endian::kLittle);
    if (type == "EXIF") blocks.exif = Slice(file, at + 8, length);
    if (type == "XMP ") blocks.xmp = Slice(file, at + 8, length);
    if (type == "ANIM") blocks.animated = true;
    at += 8 + length + length % 2;
  }
  return blocks;
}

// EXIF is a TIFF file, whose first directory describes the image.
std::optional<size_t> ExifOrientation(std::string_view tiff) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;
  while (tiff.starts_with(kExifPrefix)) tiff.remove_prefix(kExifPrefix.size());
  if (!tiff.starts_with("II") && !tiff.starts_with("MM")) return std::nullopt;
  const Endian endian = tiff[0] == 'M' ? Endian::kBig : Endian::kLittle;
  const std::string_view directory = Slice(tiff, Number(tiff, 4, 4, endian));
  std::string_view entries =
      Slice(directory, 2, Number(directory, 0, 2, endian) * kEntryBytes);
  for (; entries.size() >= kEntryBytes; entries.remove_prefix(kEntryBytes)) {
    if (Number(entries, 0, 2, endian) != kOrientationTag) continue;
    const bool is_long = Number(entries, 2, 2, endian) == kLongType;
    return Number(entries, 8, is_long ? 4 : 2, endian);
  }
  return std::nullopt;
}

size_t XmpOrientation(std::string_view xmp) {
  for (const std::string_view key :
       {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    if (const size_t at = Find(xmp, key); at != xmp.npos) {
      return Number(xmp, at + key.size(), 1, Endian::kBig) - '0';
    }
  }
  return 1;
}

}  // namespace

ImageMetadata ReadMetadata(ImageHeader::Codec codec, std::string_view file) {
  using Codec = ImageHeader::Codec;
  const Blocks blocks = codec == Codec::kJpeg  ? JpegBlocks(file)
                        : codec == Codec::kPng ? PngBlocks(file)
                                               : WebpBlocks(file);
  const size_t number =
      ExifOrientation(blocks.exif).value_or(XmpOrientation(blocks.xmp));
  const bool known = number >= 1 && number <= std::size(kOrientations);
  return {kOrientations[known ? number - 1 : 0], blocks.animated};
}

}  // namespace baton::text
