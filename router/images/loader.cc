#include "router/images/loader.h"

#include <deque>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/prefix_key.h"
#include "common/protocol.h"
#include "router/clock.h"
#include "router/field_error.h"
#include "text/image/data_url.h"
#include "text/image/placeholders.h"

namespace baton::router {
namespace {

// Of all decodes at once. One that needs more runs alone.
constexpr int64_t kMaxWorkingBytes = int64_t{1} << 30;
constexpr absl::Duration kLongestWaitForMemory = absl::Seconds(30);
// Of a request's files together, which only fetched ones can reach.
constexpr size_t kMaxFileBytes = 128 << 20;
// A request may have the pixels of so many of the largest images. Small files
// can hold many, and each costs time.
constexpr int64_t kLargestImages = 8;
// The rest of a worker's message is for the tokens and the grammar.
constexpr int64_t kMaxPixelBytes = kMaxWorkerMessageBytes - (32 << 20);
constexpr int64_t kMaxPixelBytesOfAllChoices = int64_t{1} << 30;

absl::Status Blame(std::string_view field, size_t index, size_t count,
                   const absl::Status& failure) {
  if (!absl::IsInvalidArgument(failure)) return failure;
  return BadField(field, "has an unusable image ({} of {}): {}", index + 1,
                  count, MessageOf(failure));
}

absl::Status Overloaded(std::string_view cause) {
  return WithPayload(
      ResourceExhausted("the router is overloaded with {}", cause),
      kRetryAfterPayload, "1");
}

// One request's pixels, and their share of a total.
class KeptPixels {
 public:
  KeptPixels(std::shared_ptr<std::atomic<int64_t>> total, int64_t bytes)
      : total_(std::move(total)),
        bytes_(bytes),
        others_(total_->fetch_add(bytes)) {}
  KeptPixels(const KeptPixels&) = delete;
  KeptPixels& operator=(const KeptPixels&) = delete;
  ~KeptPixels() { *total_ -= bytes_; }

  // A request that is alone always fits.
  bool Fits(int64_t limit) const {
    return others_ == 0 || others_ + bytes_ <= limit;
  }

  const std::string* Add(std::string pixels) {
    return &images_.emplace_back(std::move(pixels));
  }

 private:
  const std::shared_ptr<std::atomic<int64_t>> total_;
  const int64_t bytes_;
  const int64_t others_;
  std::deque<std::string> images_;
};

// Of all the choices.
absl::StatusOr<int64_t> PixelBytes(std::span<const ImageFile> files,
                                   int choices) {
  int64_t bytes = 0;
  for (const ImageFile& file : files) bytes += file.resized.pixels() * 3;
  if (bytes > kMaxPixelBytes) {
    return BadField(files[0].field,
                    "has images of {} bytes once they are resized; the limit "
                    "is {}. Send fewer or smaller ones",
                    bytes, kMaxPixelBytes);
  }
  if (bytes * choices > kMaxPixelBytesOfAllChoices) {
    return BadField("n", "must be at most {} with images this large",
                    kMaxPixelBytesOfAllChoices / bytes);
  }
  return bytes * choices;
}

}  // namespace

ImageLoader::ImageLoader(ImageFormat format, ImageLimits limits,
                         Fetcher fetcher)
    : format_(std::move(format)),
      limits_(std::move(limits)),
      fetcher_(std::move(fetcher)) {}

absl::StatusOr<ImageFile> ImageLoader::OpenOne(
    const ImageSource& source, const Fetcher::Bounds& bounds) const {
  ImageFile file{.field = source.field};
  if (source.IsRemote()) {
    BATON_ASSIGN_OR_RETURN(file.bytes,
                           fetcher_.Fetch(std::string(source.content), bounds));
  } else if (source.is_url) {
    BATON_ASSIGN_OR_RETURN(file.bytes, text::ReadDataUrl(source.content));
  } else {
    file.bytes = source.content;
  }
  if (std::ssize(file.bytes) > limits_.bytes) {
    return InvalidArgument(
        "it has {} bytes; the limit is {} (--max-image-bytes)",
        file.bytes.size(), limits_.bytes);
  }
  BATON_ASSIGN_OR_RETURN(file.header, text::InspectImage(file.bytes));
  const ImageSize size = file.header.upright();
  if (size.pixels() > limits_.pixels) {
    return InvalidArgument(
        "it is {} by {} pixels; the limit is {} in all (--max-image-pixels)",
        size.width, size.height, limits_.pixels);
  }
  BATON_ASSIGN_OR_RETURN(file.resized, ResizedSize(format_, size));
  BATON_ASSIGN_OR_RETURN(file.tokens, ImageTokens(format_, file.resized));
  return file;
}

absl::StatusOr<std::vector<ImageFile>> ImageLoader::Open(
    std::span<const ImageSource> sources, std::string_view prompt_field,
    std::vector<int32_t>& prompt, const Abandoned& abandoned) const {
  if (std::ssize(sources) > limits_.count) {
    return BadField(sources[0].field,
                    "has too many images: {}, and the limit is {} "
                    "(--max-images)",
                    sources.size(), limits_.count);
  }
  const Fetcher::Bounds bounds{
      .bytes = static_cast<size_t>(limits_.bytes),
      .deadline = SteadyNow() + absl::Seconds(limits_.fetch_timeout),
      .abandoned = abandoned};
  std::vector<ImageFile> files;
  std::vector<int32_t> tokens;
  size_t bytes = 0;
  int64_t pixels = 0;
  for (const ImageSource& source : sources) {
    absl::StatusOr<ImageFile> file = OpenOne(source, bounds);
    if (!file.ok()) {
      return Blame(source.field, files.size(), sources.size(), file.status());
    }
    bytes += file->bytes.size();
    if (bytes > kMaxFileBytes) {
      return BadField(source.field, "has images of more than {} bytes in all",
                      kMaxFileBytes);
    }
    pixels += file->header.stored.pixels();
    if (pixels > kLargestImages * limits_.pixels) {
      return BadField(source.field,
                      "has images of more than {} pixels in all, which is {} "
                      "times --max-image-pixels",
                      kLargestImages * limits_.pixels, kLargestImages);
    }
    tokens.push_back(file->tokens);
    files.push_back(*std::move(file));
  }
  const auto begins = text::ExpandPlaceholders(format_, tokens, prompt);
  if (!begins.ok()) {
    return BadField(prompt_field, "{}", MessageOf(begins.status()));
  }
  for (size_t i = 0; i < files.size(); ++i) files[i].begin = (*begins)[i];
  return files;
}

absl::StatusOr<std::string> ImageLoader::DecodeOne(const ImageFile& file,
                                                   const Abandoned& abandoned) {
  const int64_t need = file.header.working_bytes + file.resized.pixels() * 6;
  {
    const auto fits = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return working_bytes_ == 0 || working_bytes_ + need <= kMaxWorkingBytes;
    };
    const absl::MutexLock lock(&mutex_);
    if (!mutex_.AwaitWithTimeout(absl::Condition(&fits),
                                 kLongestWaitForMemory)) {
      return Overloaded("images to decode");
    }
    working_bytes_ += need;
  }
  const absl::Cleanup release = [&] {
    const absl::MutexLock lock(&mutex_);
    working_bytes_ -= need;
  };
  if (abandoned && abandoned()) return Cancelled("the request has ended");
  return text::DecodeImage(file.bytes, file.header, file.resized);
}

absl::StatusOr<std::vector<PromptImage>> ImageLoader::Decode(
    std::vector<ImageFile> files, std::string_view salt, int choices,
    const Abandoned& abandoned) {
  BATON_ASSIGN_OR_RETURN(const int64_t bytes, PixelBytes(files, choices));
  const auto kept = std::make_shared<KeptPixels>(kept_bytes_, bytes);
  if (!kept->Fits(int64_t{limits_.memory_mib} << 20)) {
    return Overloaded("the images of running requests (--image-memory-mib)");
  }
  std::vector<PromptImage> images;
  for (const ImageFile& file : files) {
    absl::StatusOr<std::string> pixels = DecodeOne(file, abandoned);
    if (!pixels.ok()) {
      return Blame(file.field, images.size(), files.size(), pixels.status());
    }
    const auto [width, height] = file.resized;
    images.push_back({.begin = file.begin,
                      .end = file.begin + file.tokens,
                      .digest = DigestOfImage(salt, width, height, *pixels),
                      .width = width,
                      .height = height,
                      .pixels = {kept, kept->Add(*std::move(pixels))}});
  }
  return images;
}

}  // namespace baton::router
