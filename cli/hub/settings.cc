#include "cli/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/files.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Names = std::initializer_list<const char*>;

// The first of the variables that is set and not empty.
std::string Variable(Names names, const std::string& fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

std::string PathVariable(Names names, const std::string& fallback) {
  std::string path = Variable(names, fallback);
  if (path == "~" || path.starts_with("~/")) {
    const passwd* user = getpwuid(getuid());
    path.replace(0, 1, Variable({"HOME"}, user != nullptr ? user->pw_dir : ""));
  }
  return path;
}

std::chrono::seconds TimeoutVariable(const char* name,
                                     std::chrono::seconds fallback) {
  int64_t seconds = 0;
  if (!absl::SimpleAtoi(Variable({name}), &seconds)) return fallback;
  return std::chrono::seconds(std::clamp<int64_t>(seconds, 1, 3600));
}

absl::StatusOr<std::string> ReadToken(const std::string& home) {
  std::string source = "HF_TOKEN";
  std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) {
    source = PathVariable({"HF_TOKEN_PATH"}, home + "/token");
    // In a shared HF_HOME it may be another user's, and unreadable.
    token = ReadTextFile(source).value_or("");
  }
  absl::StripAsciiWhitespace(&token);
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return InvalidArgument("{} holds characters that no token has", source);
  }
  return token;
}

// A packaged libcurl knows only where the system that built it keeps them.
std::string SystemCertificates() {
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (FileExists(path)) return path;
  }
  return "";
}

}  // namespace

absl::StatusOr<HubSettings> HubSettingsFromEnvironment() {
  HubSettings settings;
  settings.endpoint = Variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.endpoint.starts_with("https://") &&
      !settings.endpoint.starts_with("http://")) {
    return InvalidArgument("HF_ENDPOINT must start with https:// or http://");
  }

  const std::string home = PathVariable(
      {"HF_HOME"}, Variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  settings.cache =
      PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub");
  BATON_ASSIGN_OR_RETURN(settings.token, ReadToken(home));

  const std::string offline = absl::AsciiStrToLower(
      Variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  settings.offline = offline == "1" || offline == "on" || offline == "yes" ||
                     offline == "true";

  settings.ca_file =
      Variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"},
               SystemCertificates());
  settings.ca_folder = Variable({"SSL_CERT_DIR"});
  settings.metadata_timeout =
      TimeoutVariable("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  settings.download_timeout =
      TimeoutVariable("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace baton::cli
