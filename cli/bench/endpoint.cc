#include "cli/bench/endpoint.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "common/flags.h"
#include "common/status.h"

namespace baton::bench {
namespace {

constexpr size_t kMaxListingBytes = 16 << 20;
constexpr double kListingSeconds = 30;

std::string PartOf(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  curl_url_get(url, part, &text, 0);
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text != nullptr ? text : "";
}

// People paste the route as often as the base.
std::string BasePath(std::string_view path) {
  for (const std::string_view end : {"/", "/completions", "/chat"}) {
    if (path.ends_with(end)) path.remove_suffix(end.size());
  }
  return path.empty() ? "/v1" : std::string(path);
}

void SetTimeout(CURL* handle, double seconds) {
  curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS,
                   static_cast<CurlLong>(std::ceil(seconds * 1000)));
}

size_t Collect(char* data, size_t, size_t size, void* target) {
  auto& body = *static_cast<std::string*>(target);
  return body.append(data, size).size() <= kMaxListingBytes ? size : 0;
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Create(const EndpointOptions& options) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(),
                                                        curl_url_cleanup);
  CURLU* const url = parsed.get();
  if (const CURLUcode code = curl_url_set(
          url, CURLUPART_URL, options.url.c_str(), CURLU_GUESS_SCHEME);
      code != CURLUE_OK) {
    return InvalidArgument("--url: {}", curl_url_strerror(code));
  }
  if (const std::string scheme = PartOf(url, CURLUPART_SCHEME);
      scheme != "http" && scheme != "https") {
    return InvalidArgument("--url must be http or https, not {}", scheme);
  }
  if (!std::ranges::all_of(options.api_key,
                           [](char c) { return c >= ' ' && c <= '~'; })) {
    return InvalidArgument("the API key must be printable ASCII");
  }

  Endpoint endpoint;
  endpoint.options_ = options;
  const std::string host = PartOf(url, CURLUPART_HOST);
  endpoint.loopback_ =
      host == "localhost" || host == "[::1]" || host.starts_with("127.");
  const std::string query = PartOf(url, CURLUPART_QUERY);
  if (!query.empty()) endpoint.query_ = "?" + query;
  curl_url_set(url, CURLUPART_PATH,
               BasePath(PartOf(url, CURLUPART_PATH)).c_str(), 0);
  curl_url_set(url, CURLUPART_QUERY, nullptr, 0);
  curl_url_set(url, CURLUPART_FRAGMENT, nullptr, 0);
  endpoint.base_ = PartOf(url, CURLUPART_URL);
  curl_url_set(url, CURLUPART_USER, nullptr, 0);
  curl_url_set(url, CURLUPART_PASSWORD, nullptr, 0);
  endpoint.url_ = PartOf(url, CURLUPART_URL);

  curl_slist* headers =
      curl_slist_append(nullptr, "Content-Type: application/json");
  // Or libcurl would wait for leave to send a long prompt.
  headers = curl_slist_append(headers, "Expect:");
  headers = curl_slist_append(
      headers, fmt::format("User-Agent: baton/{}", Version()).c_str());
  if (!options.api_key.empty()) {
    headers = curl_slist_append(
        headers, ("Authorization: Bearer " + options.api_key).c_str());
  }
  endpoint.headers_.reset(headers, curl_slist_free_all);
  return endpoint;
}

CurlHandle Endpoint::Open(const std::string& route) const {
  CurlHandle handle(curl_easy_init(), curl_easy_cleanup);
  CURL* const curl = handle.get();
  BATON_CHECK(curl);
  curl_easy_setopt(curl, CURLOPT_URL, (base_ + route + query_).c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, CurlLong{1});
  // A connection for each stream, as separate users would have.
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, CurlLong{CURL_HTTP_VERSION_1_1});
  SetTimeout(curl, options_.timeout_seconds);
  if (loopback_) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  if (!options_.ca_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, options_.ca_file.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  return handle;
}

absl::StatusOr<Endpoint::Reply> Endpoint::Get(const std::string& route) const {
  Reply reply;
  char error[CURL_ERROR_SIZE] = "";
  const CurlHandle handle = Open(route);
  SetTimeout(handle.get(), kListingSeconds);
  curl_easy_setopt(handle.get(), CURLOPT_ERRORBUFFER, error);
  curl_easy_setopt(handle.get(), CURLOPT_WRITEFUNCTION, Collect);
  curl_easy_setopt(handle.get(), CURLOPT_WRITEDATA, &reply.body);
  if (const CURLcode code = curl_easy_perform(handle.get()); code != CURLE_OK) {
    return Unavailable(
        "cannot reach {}: {}{}", url_,
        error[0] != '\0' ? error : curl_easy_strerror(code),
        code == CURLE_PEER_FAILED_VERIFICATION ? "; see --ca-file" : "");
  }
  reply.status = StatusOf(handle.get());
  return reply;
}

int StatusOf(CURL* handle) {
  CurlLong status = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

}  // namespace baton::bench
