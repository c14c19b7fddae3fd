// Files written inside URLs (RFC 2397).
#ifndef BATON_TEXT_IMAGE_DATA_URL_H_
#define BATON_TEXT_IMAGE_DATA_URL_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::text {

bool IsDataUrl(std::string_view url);

// The file in a data: URL. Its base64 may use either alphabet, and may lack its
// padding or be wrapped or percent-encoded. Fails as the functions of image.h
// do, also if the media type is that of audio or video.
absl::StatusOr<std::string> ReadDataUrl(std::string_view url);

}  // namespace baton::text

#endif  // BATON_TEXT_IMAGE_DATA_URL_H_
