#include "router/images/fetcher.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/flags.h"
#include "common/status.h"
#include "router/clock.h"
#include "router/field_error.h"

namespace baton::router {
namespace {

constexpr int kMaxRedirects = 5;

// One request and its response.
class Transfer {
 public:
  explicit Transfer(const Fetcher::Bounds& bounds) : bounds_(bounds) {
    BATON_CHECK(curl_ != nullptr);
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_PROXY, "");
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_USERAGENT, fmt::format("baton/{}", Version()).c_str());
    Set(CURLOPT_FAILONERROR, 1L);
    Set(CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(bounds.bytes));
    Set(CURLOPT_WRITEFUNCTION, OnData);
    Set(CURLOPT_WRITEDATA, this);
    Set(CURLOPT_XFERINFOFUNCTION, OnProgress);
    Set(CURLOPT_XFERINFODATA, this);
    Set(CURLOPT_NOPROGRESS, 0L);
  }

  // The parsed URL is passed on, so that what was checked is what is fetched.
  absl::Status Get(CURLU* url) {
    Set(CURLOPT_CURLU, url);
    Set(CURLOPT_TIMEOUT_MS,
        std::max<long>(
            1, absl::ToInt64Milliseconds(bounds_.deadline - SteadyNow())));
    const CURLcode result = curl_easy_perform(curl_.get());
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (result == CURLE_OPERATION_TIMEDOUT) {
      return InvalidArgument("it took too long (--image-fetch-timeout)");
    }
    if (result == CURLE_FILESIZE_EXCEEDED || result == CURLE_WRITE_ERROR) {
      return InvalidArgument("it is over the limit of {} bytes", bounds_.bytes);
    }
    if (result != CURLE_OK && result != CURLE_HTTP_RETURNED_ERROR) {
      return InvalidArgument("{}", curl_easy_strerror(result));
    }
    if (status != 200 && redirect() == nullptr) {
      return InvalidArgument("the answer had the HTTP status {}", status);
    }
    return absl::OkStatus();
  }

  // Null if there is none.
  const char* redirect() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url;
  }

  std::string& body() { return body_; }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    BATON_CHECK(curl_easy_setopt(curl_.get(), option, value) == CURLE_OK);
  }

  static size_t OnData(char* data, size_t /*one*/, size_t count, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    if (transfer.body_.size() + count > transfer.bounds_.bytes) return 0;
    transfer.body_.append(data, count);
    return count;
  }

  static int OnProgress(void* self, curl_off_t, curl_off_t, curl_off_t,
                        curl_off_t) {
    const auto& abandoned = static_cast<Transfer*>(self)->bounds_.abandoned;
    return abandoned && abandoned() ? 1 : 0;
  }

  const Fetcher::Bounds& bounds_;
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{
      curl_easy_init(), curl_easy_cleanup};
  std::string body_;
};

}  // namespace

class Fetcher::Url {
 public:
  explicit Url(const std::string& text)
      : valid_(text.find('\0') == text.npos &&
               curl_url_set(url_.get(), CURLUPART_URL, text.c_str(),
                            CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK) {}

  bool valid() const { return valid_; }
  CURLU* get() const { return url_.get(); }

  // In lower case; empty if it is absent.
  std::string Part(CURLUPart part, unsigned flags = 0) const {
    char* text = nullptr;
    if (curl_url_get(url_.get(), part, &text, flags) != CURLUE_OK) return "";
    std::string result = absl::AsciiStrToLower(text);
    curl_free(text);
    return result;
  }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url_{curl_url(),
                                                           curl_url_cleanup};
  bool valid_;
};

absl::StatusOr<Fetcher> Fetcher::Create(const std::vector<std::string>& hosts) {
  Fetcher fetcher;
  for (const std::string& entry : hosts) {
    const std::string name(absl::StripAsciiWhitespace(entry));
    if (name.empty()) continue;
    const bool domain = name.starts_with("*.");
    const std::string host = name.substr(domain ? 2 : 0);
    const Url url("http://" + host);
    if (!url.valid() || host.find_first_of("/@?#*") != host.npos) {
      return InvalidArgument(
          "--image-hosts: '{}' is not HOST, HOST:PORT or *.DOMAIN", entry);
    }
    fetcher.rules_.push_back({(domain ? "." : "") + url.Part(CURLUPART_HOST),
                              url.Part(CURLUPART_PORT)});
  }
  if (!fetcher.rules_.empty() &&
      curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
    return Internal("--image-hosts: libcurl did not start");
  }
  return fetcher;
}

absl::Status Fetcher::Check(const Url& url) const {
  const std::string scheme = url.Part(CURLUPART_SCHEME);
  if (!url.valid() || (scheme != "http" && scheme != "https")) {
    return InvalidArgument("is not a valid data:, http: or https: URL");
  }
  if (rules_.empty()) {
    return InvalidArgument(
        "is remote, and this server takes only inline images: send a data: "
        "URL, or start Baton with --image-hosts");
  }
  if (!url.Part(CURLUPART_USER).empty() ||
      !url.Part(CURLUPART_PASSWORD).empty()) {
    return InvalidArgument("has a user name or password");
  }
  const std::string host = url.Part(CURLUPART_HOST);
  const std::string port = url.Part(CURLUPART_PORT, CURLU_DEFAULT_PORT);
  const std::string usual_port = scheme == "https" ? "443" : "80";
  const auto allows = [&](const Rule& rule) {
    return (rule.host.starts_with('.') ? host.ends_with(rule.host)
                                       : host == rule.host) &&
           port == (rule.port.empty() ? usual_port : rule.port);
  };
  if (std::ranges::any_of(rules_, allows)) return absl::OkStatus();
  return InvalidArgument("is on {}:{}, which --image-hosts does not list",
                         Excerpt(host), port);
}

absl::StatusOr<std::string> Fetcher::Fetch(const std::string& url,
                                           const Bounds& bounds) const {
  std::string next = url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const Url target(next);
    if (const absl::Status refusal = Check(target); !refusal.ok()) {
      return InvalidArgument("its URL {}{}",
                             redirects > 0 ? "redirects to one that " : "",
                             MessageOf(refusal));
    }
    Transfer transfer(bounds);
    BATON_RETURN_IF_ERROR(
        Annotate(transfer.Get(target.get()),
                 fmt::format("fetching it from {} failed",
                             Excerpt(target.Part(CURLUPART_HOST)))));
    if (transfer.redirect() == nullptr) return std::move(transfer.body());
    next = transfer.redirect();
  }
  return InvalidArgument("its URL redirects more than {} times", kMaxRedirects);
}

}  // namespace baton::router
