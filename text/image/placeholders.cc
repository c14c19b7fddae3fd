#include "text/image/placeholders.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/status.h"

namespace baton::text {
namespace {

// Where the images begin, if `prompt` is expanded already.
std::optional<std::vector<int32_t>> FindExpanded(
    const ImageFormat& format, std::span<const int32_t> tokens,
    std::span<const int32_t> prompt) {
  std::vector<int32_t> begins;
  auto end = prompt.begin();
  for (const int32_t count : tokens) {
    const auto begin = std::find(end, prompt.end(), format.placeholder);
    if (prompt.end() - begin < count) return std::nullopt;
    end = begin + count;
    if (std::count(begin, end, format.placeholder) != count ||
        (format.opener >= 0 &&
         (begin == prompt.begin() || begin[-1] != format.opener)) ||
        (format.closer >= 0 &&
         (end == prompt.end() || *end != format.closer))) {
      return std::nullopt;
    }
    begins.push_back(static_cast<int32_t>(begin - prompt.begin()));
  }
  if (std::count(end, prompt.end(), format.placeholder) > 0) {
    return std::nullopt;
  }
  return begins;
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> ExpandPlaceholders(
    const ImageFormat& format, std::span<const int32_t> tokens,
    std::vector<int32_t>& prompt) {
  if (const auto other =
          std::ranges::find_first_of(prompt, format.other_placeholders);
      other != prompt.end()) {
    return InvalidArgument(
        "has the placeholder of video or audio (token {}), which are not "
        "supported",
        *other);
  }
  if (auto begins = FindExpanded(format, tokens, prompt)) {
    return *std::move(begins);
  }
  const int64_t found = std::ranges::count(prompt, format.placeholder);
  if (found != std::ssize(tokens)) {
    return InvalidArgument(
        "has {} image placeholder{} (token {}) for {} image{}; each image "
        "needs one",
        found, found == 1 ? "" : "s", format.placeholder, tokens.size(),
        tokens.size() == 1 ? "" : "s");
  }
  std::vector<int32_t> begins;
  std::vector<int32_t> expanded;
  for (const int32_t id : prompt) {
    if (id != format.placeholder) {
      expanded.push_back(id);
      continue;
    }
    if (format.opener >= 0) expanded.push_back(format.opener);
    const int32_t count = tokens[begins.size()];
    begins.push_back(static_cast<int32_t>(expanded.size()));
    expanded.insert(expanded.end(), count, id);
    if (format.closer >= 0) expanded.push_back(format.closer);
  }
  prompt = std::move(expanded);
  return begins;
}

}  // namespace baton::text
