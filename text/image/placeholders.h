// Makes room for images in a prompt.
#ifndef BATON_TEXT_IMAGE_PLACEHOLDERS_H_
#define BATON_TEXT_IMAGE_PLACEHOLDERS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/image_format.h"

namespace baton::text {

// Turns each placeholder in `prompt` into as many as its image has `tokens`,
// between the format's opener and closer. A prompt in which a processor has
// done that for every image is left as it is. Returns where each image begins.
//
// A failure is InvalidArgument, with a message that can follow "the prompt".
absl::StatusOr<std::vector<int32_t>> ExpandPlaceholders(
    const ImageFormat& format, std::span<const int32_t> tokens,
    std::vector<int32_t>& prompt);

}  // namespace baton::text

#endif  // BATON_TEXT_IMAGE_PLACEHOLDERS_H_
