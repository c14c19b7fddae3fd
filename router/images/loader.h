// From the images that a client names to the pixels that a worker takes.
#ifndef BATON_ROUTER_IMAGES_LOADER_H_
#define BATON_ROUTER_IMAGES_LOADER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/image_format.h"
#include "common/image_limits.h"
#include "common/prompt_image.h"
#include "router/images/fetcher.h"
#include "router/images/sources.h"
#include "text/image/image.h"

namespace baton::router {

// An image that is within the limits, and not yet decoded.
struct ImageFile {
  std::string_view field;
  std::string bytes;
  text::ImageHeader header;
  ImageSize resized;
  int32_t tokens = 0;
  int32_t begin = 0;  // In the prompt.
};

// Any thread may call it, and its calls block. A failure names the image, and
// is InvalidArgument unless the router is overloaded or the client has gone.
class ImageLoader {
 public:
  // Whether the result is no longer wanted. May be null.
  using Abandoned = std::function<bool()>;

  ImageLoader(ImageFormat format, ImageLimits limits, Fetcher fetcher);

  const ImageFormat& format() const { return format_; }

  // Gets the files, checks their headers against the limits, and makes room for
  // them in `prompt`, which errors call `prompt_field`.
  absl::StatusOr<std::vector<ImageFile>> Open(
      std::span<const ImageSource> sources, std::string_view prompt_field,
      std::vector<int32_t>& prompt, const Abandoned& abandoned) const;

  // For a request of so many `choices`, each of which sends all the pixels.
  // The images count against the limit on memory until all of them are freed.
  absl::StatusOr<std::vector<PromptImage>> Decode(std::vector<ImageFile> files,
                                                  std::string_view salt,
                                                  int choices,
                                                  const Abandoned& abandoned);

 private:
  absl::StatusOr<ImageFile> OpenOne(const ImageSource& source,
                                    const Fetcher::Bounds& bounds) const;
  // Waits until the other decodes leave it the memory.
  absl::StatusOr<std::string> DecodeOne(const ImageFile& file,
                                        const Abandoned& abandoned);

  const ImageFormat format_;
  const ImageLimits limits_;
  const Fetcher fetcher_;
  // Shared with the images, which may outlive this.
  const std::shared_ptr<std::atomic<int64_t>> kept_bytes_ =
      std::make_shared<std::atomic<int64_t>>(0);
  absl::Mutex mutex_;
  int64_t working_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_IMAGES_LOADER_H_
