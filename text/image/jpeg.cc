#include <csetjmp>
#include <cstdio>
// jpeglib.h needs the declarations above, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
//
#include <jerror.h>

#include <vector>

#include "common/status.h"
#include "text/image/codecs.h"

namespace baton::text {
namespace {

// A scan of a few bytes can visit every block. Encoders write about ten.
constexpr int kMaxScans = 64;
// Cameras pad a scan with zeros, or by a few other bytes. More means that the
// decoder lost its way.
constexpr size_t kMaxStrayBytes = 16;

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
    progress_.progress_monitor = OnProgress;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  absl::StatusOr<ImageHeader> ReadHeader(std::string_view file) {
    file_ = file;
    BATON_RETURN_IF_ERROR(Run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(file.data()),
                   file.size());
      jpeg_read_header(&jpeg_, TRUE);
    }));
    // Such a decoder cannot tell when its data has run out.
    if (jpeg_.arith_code != FALSE) {
      return InvalidArgument(
          "it is a JPEG file with arithmetic coding, which is not supported");
    }
    const ImageSize size{static_cast<int32_t>(jpeg_.image_width),
                         static_cast<int32_t>(jpeg_.image_height)};
    // Several scans need every coefficient kept.
    const int coefficient_bytes =
        jpeg_has_multiple_scans(&jpeg_) != FALSE ? 2 * jpeg_.num_components : 0;
    return ImageHeader{
        .codec = ImageHeader::Codec::kJpeg,
        .stored = size,
        .working_bytes = size.pixels() * (3 + coefficient_bytes)};
  }

  absl::Status ReadPixels(Bitmap& bitmap) {
    const bool inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    std::vector<uint8_t> cmyk(inks ? size_t{4} * bitmap.size.width : 0);
    in_pixels_ = true;
    return Run([&] {
      jpeg_start_decompress(&jpeg_);
      for (int32_t y = 0; y < bitmap.size.height; ++y) {
        uint8_t* row = inks ? cmyk.data() : bitmap.Row(y);
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (inks) InksToRgb(row, bitmap.size.width, bitmap.Row(y));
      }
      jpeg_finish_decompress(&jpeg_);
    });
  }

 private:
  // Files hold the inks inverted, as Adobe's programs write them. The rounding
  // is Pillow's.
  static void InksToRgb(const uint8_t* cmyk, int32_t width, uint8_t* rgb) {
    for (int32_t x = 0; x < width; ++x, cmyk += 4, rgb += 3) {
      for (int c = 0; c < 3; ++c) {
        const int absorbed = ((255 - cmyk[c]) * cmyk[3] + 127) / 255;
        rgb[c] = static_cast<uint8_t>(cmyk[3] - absorbed);
      }
    }
  }

  // The library fails by a long jump, so `calls` must own nothing.
  template <typename Calls>
  absl::Status Run(Calls calls) {
    if (setjmp(exit_) == 0) {
      calls();
      return absl::OkStatus();
    }
    if (jpeg_.input_scan_number > kMaxScans) {
      return InvalidArgument("it is a JPEG file of more than {} scans",
                             kMaxScans);
    }
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message);
    return InvalidArgument("it is a corrupt JPEG file ({})", message);
  }

  // Of the `count` bytes that the library has just passed over. Zeros that
  // began well before them have taken the place of pixels.
  bool SkippedPadding(size_t count) const {
    if (count <= kMaxStrayBytes) return true;
    const std::string_view read =
        file_.substr(0, file_.size() - jpeg_.src->bytes_in_buffer);
    const size_t zeros = read.size() - 1 - read.find_last_not_of('\0');
    return zeros >= count && zeros <= count + kMaxStrayBytes;
  }

  static JpegReader& Of(j_common_ptr jpeg) {
    return *static_cast<JpegReader*>(jpeg->client_data);
  }

  static void OnError(j_common_ptr jpeg) { std::longjmp(Of(jpeg).exit_, 1); }

  // The library only warns of lost data, and paints the rest grey.
  static void OnMessage(j_common_ptr jpeg, int level) {
    if (level >= 0) return;
    const int code = jpeg->err->msg_code;
    const bool harmless = code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                          code == JWRN_NOT_SEQUENTIAL ||
                          (code == JWRN_EXTRANEOUS_DATA &&
                           (!Of(jpeg).in_pixels_ ||
                            Of(jpeg).SkippedPadding(jpeg->err->msg_parm.i[0])));
    if (!harmless) OnError(jpeg);
  }

  static void OnProgress(j_common_ptr jpeg) {
    if (Of(jpeg).jpeg_.input_scan_number > kMaxScans) OnError(jpeg);
  }

  std::string_view file_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf exit_{};
  bool in_pixels_ = false;
};

}  // namespace

absl::StatusOr<ImageHeader> InspectJpeg(std::string_view file) {
  return JpegReader().ReadHeader(file);
}

absl::StatusOr<Bitmap> DecodeJpeg(std::string_view file) {
  JpegReader reader;
  BATON_ASSIGN_OR_RETURN(const ImageHeader header, reader.ReadHeader(file));
  Bitmap bitmap(header.stored, 3);
  BATON_RETURN_IF_ERROR(reader.ReadPixels(bitmap));
  return bitmap;
}

}  // namespace baton::text
