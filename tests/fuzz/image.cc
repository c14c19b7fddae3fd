// Whatever a URL or a file holds, it is refused or gives the pixels asked for.
#include "text/image/image.h"

#include <filesystem>
#include <set>

#include "absl/strings/escaping.h"
#include "common/files.h"
#include "common/status.h"
#include "tests/fuzz/fuzz.h"
#include "text/image/data_url.h"
#include "text/image/metadata.h"

namespace baton::fuzz {
namespace {

constexpr int64_t kMostPixels = 1 << 16;

std::vector<std::string> SampleFiles() {
  const std::filesystem::directory_iterator folder("tests/fuzz/images");
  std::vector<std::string> files;
  for (const auto& path :
       std::set<std::filesystem::path>(begin(folder), end(folder))) {
    files.push_back(ReadTextFile(path).value());
  }
  return files;
}

// Every size that a processor chooses must be one that a worker accepts.
void CheckSizes(Round& round) {
  const auto count = [&](size_t bits) {
    return 1 +
           static_cast<int32_t>(round.Below(size_t{1} << round.Below(bits)));
  };
  ImageFormat format{.family = static_cast<ImageFormat::Family>(round.Below(3)),
                     .patch_size = count(6),
                     .merge_size = count(3),
                     .max_side_patches = count(11),
                     .min_pixels = count(16),
                     .max_pixels = count(22)};
  format.max_patches = count(13) * format.merge_size * format.merge_size;
  const auto resized = ResizedSize(format, {count(17), count(17)});
  if (Succeeded(resized.status())) {
    BATON_CHECK(ImageTokens(format, *resized).ok());
  }
}

}  // namespace

Fuzzer ImageFuzzer() {
  return [files = SampleFiles()](Round& round) {
    for (int i = 0; i < 20; ++i) CheckSizes(round);
    std::string file = round.Pick(files);
    if (round.OneIn(4)) {
      const std::string url =
          "data:image/png;base64," + absl::Base64Escape(file);
      const auto read = text::ReadDataUrl(round.Mutate(url, {&url, 1}));
      if (!Succeeded(read.status())) return false;
      file = *read;
    } else if (round.OneIn(2)) {
      file = round.Mutate(file, files);
    } else {
      file[round.Below(file.size())] = static_cast<char>(round.Below(256));
    }
    round.Write("image", file);
    // The libraries would turn most damage away before it got there.
    text::ReadMetadata(static_cast<text::ImageHeader::Codec>(round.Below(3)),
                       file);
    const auto header = text::InspectImage(file);
    if (!Succeeded(header.status()) || header->stored.pixels() > kMostPixels) {
      return false;
    }
    const ImageSize size{1 + static_cast<int32_t>(round.Below(20)),
                         1 + static_cast<int32_t>(round.Below(20))};
    const auto pixels = text::DecodeImage(file, *header, size);
    if (!Succeeded(pixels.status())) return false;
    BATON_CHECK(std::ssize(*pixels) == size.pixels() * 3);
    return true;
  };
}

}  // namespace baton::fuzz
