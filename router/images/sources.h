// The images in a client's request, in the prompt's order.
#ifndef BATON_ROUTER_IMAGES_SOURCES_H_
#define BATON_ROUTER_IMAGES_SOURCES_H_

#include <string_view>
#include <vector>

namespace baton::v1 {
class ChatMessage;
class GenerateRequest;
}  // namespace baton::v1

namespace baton::router {

// It points into the request.
struct ImageSource {
  std::string_view field;  // That errors blame.
  std::string_view content;
  bool is_url = false;  // Otherwise `content` is the file.

  bool IsRemote() const;
};

bool HasImage(const v1::ChatMessage& message);

std::vector<ImageSource> ImagesOf(const v1::GenerateRequest& request);

// Frees their memory.
void DropImages(v1::GenerateRequest& request);

}  // namespace baton::router

#endif  // BATON_ROUTER_IMAGES_SOURCES_H_
