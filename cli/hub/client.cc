#include "cli/hub/client.h"

#include <curl/curl.h>

#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/flags.h"
#include "common/status.h"

namespace baton::cli {
namespace {

// The type of libcurl's numeric options.
using CurlLong = long;

constexpr int kMaxRedirects = 10;
constexpr CurlLong kConnectSeconds = 10;
constexpr CurlLong kBufferBytes = 512 << 10;

// Percent-encodes all but unreserved characters and those in `keep`.
std::string Escape(std::string_view text, std::string_view keep) {
  std::string result;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' ||
        keep.find(c) != std::string_view::npos) {
      result += c;
    } else {
      result += fmt::format("%{:02X}", static_cast<uint8_t>(c));
    }
  }
  return result;
}

// "scheme://host:port", or empty if the URL is malformed.
std::string Origin(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(),
                                                        curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) {
    return "";
  }
  const auto part = [&parsed](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const absl::Cleanup release = [text] { curl_free(text); };
    return absl::AsciiStrToLower(text != nullptr ? text : "");
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST),
                     part(CURLUPART_PORT));
}

std::string Header(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
             ? header->value
             : "";
}

CurlLong ResponseCode(CURL* curl) {
  CurlLong code = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
  return code;
}

bool IsPermanent(CURLcode code) {
  return code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT ||
         code == CURLE_PEER_FAILED_VERIFICATION ||
         code == CURLE_SSL_CACERT_BADFILE;
}

}  // namespace

// One request and the redirects that follow from it.
struct HubClient::Exchange {
  static size_t Receive(char* data, size_t, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    exchange.failure = exchange.Take({data, size});
    return exchange.failure.ok() ? size : 0;
  }

  absl::Status Take(std::string_view bytes) {
    const CurlLong code = ResponseCode(curl);
    if (code != 200 && code != 206) return absl::OkStatus();
    if (!receiving) {
      receiving = true;
      if (code == 200) {
        offset = 0;
      } else if (!Header(curl, "Content-Range")
                      .starts_with(fmt::format("bytes {}-", offset))) {
        return Unavailable("the server sent another range than was asked for");
      }
    }
    return (*sink)(std::exchange(offset, offset + bytes.size()), bytes);
  }

  CURL* curl = nullptr;
  const Sink* sink = nullptr;  // Null for a HEAD request.
  int64_t offset = 0;
  bool receiving = false;
  absl::Status failure;
  // The hub describes a file in the redirect that leads to its storage.
  std::map<std::string, std::string> hub_headers = {
      {"X-Repo-Commit", ""}, {"X-Linked-Etag", ""}, {"X-Linked-Size", ""}};
};

HubClient::HubClient(HubSettings settings)
    : settings_(std::move(settings)),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  BATON_CHECK(curl_);
}

std::string HubClient::UrlOf(const RemoteFile& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint,
                     Escape(file.model, "/"), Escape(file.revision, ""),
                     Escape(file.name, "/"));
}

absl::StatusOr<FileInfo> HubClient::Describe(const RemoteFile& file) {
  Exchange exchange{.curl = curl_.get()};
  BATON_RETURN_IF_ERROR(Follow(UrlOf(file), exchange));
  const auto either = [&](const char* linked, const char* plain) {
    const std::string& value = exchange.hub_headers[linked];
    return value.empty() ? Header(curl_.get(), plain) : value;
  };
  FileInfo info{.commit = exchange.hub_headers["X-Repo-Commit"],
                .etag = either("X-Linked-Etag", "ETag")};
  if (info.etag.starts_with("W/")) info.etag.erase(0, 2);
  std::erase(info.etag, '"');
  if (!absl::SimpleAtoi(either("X-Linked-Size", "Content-Length"),
                        &info.size) ||
      info.size < 0) {
    return FailedPrecondition("{} did not give the file's size",
                              Origin(settings_.endpoint));
  }
  return info;
}

absl::Status HubClient::Download(const RemoteFile& file, int64_t offset,
                                 const Sink& sink) {
  Exchange exchange{.curl = curl_.get(), .sink = &sink, .offset = offset};
  return Follow(UrlOf(file), exchange);
}

absl::Status HubClient::Follow(std::string url, Exchange& exchange) {
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    BATON_RETURN_IF_ERROR(Perform(url, exchange));
    for (auto& [name, value] : exchange.hub_headers) {
      if (value.empty()) value = Header(curl_.get(), name.c_str());
    }
    const CurlLong code = ResponseCode(curl_.get());
    if (code == 200 || code == 206) return absl::OkStatus();
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr) return Refusal(code);
    // Storage links are signed for GET, and may refuse HEAD.
    if (exchange.sink == nullptr &&
        !exchange.hub_headers["X-Linked-Size"].empty()) {
      return absl::OkStatus();
    }
    url = next;
  }
  return FailedPrecondition("more than {} redirects", kMaxRedirects);
}

absl::Status HubClient::Perform(const std::string& url, Exchange& exchange) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  const auto set_text = [curl](CURLoption option, const std::string& text) {
    if (!text.empty()) curl_easy_setopt(curl, option, text.c_str());
  };
  set_text(CURLOPT_URL, url);
  set_text(CURLOPT_PROTOCOLS_STR, "http,https");
  set_text(CURLOPT_USERAGENT, fmt::format("baton/{}", Version()));
  set_text(CURLOPT_ACCEPT_ENCODING, "identity");
  set_text(CURLOPT_CAINFO, settings_.ca_file);
  set_text(CURLOPT_CAPATH, settings_.ca_folder);
  if (!settings_.token.empty() && Origin(url) == Origin(settings_.endpoint)) {
    set_text(CURLOPT_XOAUTH2_BEARER, settings_.token);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  }
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  if (exchange.sink == nullptr) {
    curl_easy_setopt(curl, CURLOPT_NOBODY, CurlLong{1});
    curl_easy_setopt(curl, CURLOPT_TIMEOUT,
                     CurlLong{settings_.metadata_timeout.count()});
  } else {
    if (exchange.offset > 0) {
      set_text(CURLOPT_RANGE, fmt::format("{}-", exchange.offset));
    }
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Exchange::Receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, CurlLong{1});
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME,
                     CurlLong{settings_.download_timeout.count()});
  }

  const CURLcode code = curl_easy_perform(curl);
  BATON_RETURN_IF_ERROR(exchange.failure);
  if (code == CURLE_OK) return absl::OkStatus();
  // Only the origin: a storage link holds a signature.
  return (IsPermanent(code) ? FailedPrecondition : Unavailable)(
      "{}: {}", Origin(url), curl_easy_strerror(code));
}

absl::Status HubClient::Refusal(int64_t code) const {
  std::string text =
      fmt::format("{} answered HTTP {}", Origin(settings_.endpoint), code);
  if (const std::string detail = Header(curl_.get(), "X-Error-Message");
      !detail.empty()) {
    text += fmt::format(" ({})", detail.substr(0, 300));
  }
  if (code == 404) return NotFound("{}", text);
  if (code == 401 || code == 403) {
    return Unauthenticated(
        "{}; if the model exists, {}", text,
        settings_.token.empty()
            ? "set HF_TOKEN to a token that may read it"
            : "the token in HF_TOKEN or the token file may not read it");
  }
  const bool transient = code == 408 || code == 429 || code >= 500;
  return (transient ? Unavailable : FailedPrecondition)("{}", text);
}

}  // namespace baton::cli
