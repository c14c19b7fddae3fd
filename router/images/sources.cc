#include "router/images/sources.h"

#include <algorithm>

#include "baton/v1/inference.pb.h"
#include "text/image/data_url.h"

namespace baton::router {

bool ImageSource::IsRemote() const {
  return is_url && !text::IsDataUrl(content);
}

bool HasImage(const v1::ChatMessage& message) {
  return std::ranges::any_of(message.parts(), &v1::ContentPart::has_image);
}

std::vector<ImageSource> ImagesOf(const v1::GenerateRequest& request) {
  std::vector<ImageSource> sources;
  const auto add = [&](std::string_view field, const v1::Image& image) {
    sources.push_back(
        {field, image.has_url() ? image.url() : image.data(), image.has_url()});
  };
  for (const v1::ChatMessage& message : request.chat().messages()) {
    for (const v1::ContentPart& part : message.parts()) {
      if (part.has_image()) add("messages", part.image());
    }
  }
  for (const v1::Image& image : request.images()) add("images", image);
  return sources;
}

void DropImages(v1::GenerateRequest& request) {
  for (v1::Image& image : *request.mutable_images()) image.clear_source();
  if (!request.has_chat()) return;
  for (v1::ChatMessage& message : *request.mutable_chat()->mutable_messages()) {
    for (v1::ContentPart& part : *message.mutable_parts()) {
      if (part.has_image()) part.mutable_image()->clear_source();
    }
  }
}

}  // namespace baton::router
