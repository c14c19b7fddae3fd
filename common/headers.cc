#include "common/headers.h"

#include <strings.h>

#include <algorithm>

namespace baton {
namespace {

// An x stands for a hex digit: version, trace id, parent id and flags.
constexpr std::string_view kTraceShape =
    "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";

std::string_view First(const Headers& headers, std::string_view name) {
  for (const auto& [key, value] : headers) {
    if (key == name) return value;
  }
  return {};
}

bool Fits(char c, char shape) {
  if (shape != 'x') return c == shape;
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f');
}

bool IsZero(std::string_view digits) {
  return digits.find_first_not_of('0') == std::string_view::npos;
}

}  // namespace

std::vector<std::string_view> PresentedKeys(const Headers& headers) {
  constexpr std::string_view kScheme = "bearer ";
  std::vector<std::string_view> keys;
  const std::string_view authorization = First(headers, "authorization");
  const size_t start = authorization.find_first_not_of(' ', kScheme.size());
  if (start != std::string_view::npos &&
      strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) == 0) {
    keys.push_back(authorization.substr(start));
  }
  if (const std::string_view key = First(headers, "x-api-key"); !key.empty()) {
    keys.push_back(key);
  }
  return keys;
}

std::string TraceparentOf(const Headers& headers) {
  if (std::ranges::count(headers, "traceparent", &Headers::value_type::first) !=
      1) {
    return "";
  }
  const std::string_view whole = First(headers, "traceparent");
  const std::string_view known = whole.substr(0, kTraceShape.size());
  if (!std::ranges::equal(known, kTraceShape, Fits) ||
      known.starts_with("ff") || IsZero(TraceIdOf(known)) ||
      IsZero(known.substr(36, 16))) {
    return "";
  }
  // Only a later version may have further fields.
  if (whole != known &&
      (known.starts_with("00") || whole[known.size()] != '-')) {
    return "";
  }
  return "00" + std::string(known.substr(2));
}

std::string_view TraceIdOf(std::string_view traceparent) {
  if (traceparent.size() != kTraceShape.size()) return {};
  return traceparent.substr(3, 32);
}

}  // namespace baton
