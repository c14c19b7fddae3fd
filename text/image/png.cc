#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <string>

#include "common/status.h"
#include "text/image/codecs.h"

namespace baton::text {
namespace {

// With the last row, the library inflates all data that is left, which can grow
// a thousandfold.
constexpr size_t kMaxSurplusBytes = 32 << 10;

class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {
    BATON_CHECK(png_ != nullptr && info_ != nullptr);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<ImageHeader> ReadHeader() {
    BATON_RETURN_IF_ERROR(Run([&] {
      png_set_read_fn(png_, this, OnRead);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // Skips all optional chunks but tRNS: some of them inflate.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    }));
    const ImageSize size{
        static_cast<int32_t>(png_get_image_width(png_, info_)),
        static_cast<int32_t>(png_get_image_height(png_, info_))};
    return ImageHeader{
        .codec = ImageHeader::Codec::kPng,
        .stored = size,
        .working_bytes = std::min<int64_t>(size.pixels(), INT64_MAX / 8) * 4};
  }

  absl::StatusOr<Bitmap> ReadPixels(ImageSize size) {
    int passes = 0;
    BATON_RETURN_IF_ERROR(Run([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    }));
    Bitmap bitmap(size, png_get_channels(png_, info_));
    BATON_CHECK(static_cast<int64_t>(png_get_rowbytes(png_, info_)) ==
                bitmap.row_bytes());
    BATON_RETURN_IF_ERROR(Run([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (int32_t y = 0; y < size.height; ++y) {
          if (pass + 1 == passes && y + 1 == size.height) {
            allowance_ = 4 * bitmap.row_bytes() + kMaxSurplusBytes;
          }
          png_read_row(png_, bitmap.Row(y), nullptr);
        }
      }
      allowance_ = SIZE_MAX;
      png_read_end(png_, nullptr);
    }));
    return bitmap;
  }

 private:
  // The library fails by a long jump, so `calls` must own nothing.
  template <typename Calls>
  absl::Status Run(Calls calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      return InvalidArgument("it is a corrupt PNG file ({})", error_);
    }
    calls();
    return absl::OkStatus();
  }

  static void OnError(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void OnRead(png_structp png, png_bytep target, size_t count) {
    PngReader& reader = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (count > reader.unread_.size()) png_error(png, "it ends early");
    if (count > reader.allowance_) png_error(png, "it has too many pixels");
    std::memcpy(target, reader.unread_.data(), count);
    reader.unread_.remove_prefix(count);
    reader.allowance_ -= count;
  }

  std::string_view unread_;
  size_t allowance_ = SIZE_MAX;
  std::string error_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

absl::StatusOr<ImageHeader> InspectPng(std::string_view file) {
  return PngReader(file).ReadHeader();
}

absl::StatusOr<Bitmap> DecodePng(std::string_view file) {
  PngReader reader(file);
  BATON_ASSIGN_OR_RETURN(const ImageHeader header, reader.ReadHeader());
  return reader.ReadPixels(header.stored);
}

}  // namespace baton::text
