#include "text/image/data_url.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "common/status.h"
#include "text/uri.h"

namespace baton::text {
namespace {

constexpr std::string_view kScheme = "data:";

std::string InLowerCase(std::string_view text) {
  return absl::AsciiStrToLower(std::string(text));
}

}  // namespace

bool IsDataUrl(std::string_view url) {
  return InLowerCase(url.substr(0, kScheme.size())) == kScheme;
}

absl::StatusOr<std::string> ReadDataUrl(std::string_view url) {
  const size_t comma = url.find(',');
  if (!IsDataUrl(url) || comma == url.npos) {
    return InvalidArgument(
        "its URL is not of the form data:image/png;base64,DATA");
  }
  std::string type = InLowerCase(url.substr(0, comma).substr(kScheme.size()));
  std::erase(type, ' ');
  if (type.starts_with("audio/") || type.starts_with("video/")) {
    return InvalidArgument("it is {}, which is not supported",
                           type.substr(0, type.find('/')));
  }
  std::string_view data = url.substr(comma + 1);
  if (!type.ends_with(";base64")) return PercentDecoded(data);
  std::string unescaped;
  if (data.find('%') != data.npos) data = unescaped = PercentDecoded(data);
  std::string file;
  if (!absl::Base64Unescape({data.data(), data.size()}, &file) &&
      !absl::WebSafeBase64Unescape({data.data(), data.size()}, &file)) {
    return InvalidArgument("its data is not valid base64");
  }
  return file;
}

}  // namespace baton::text
