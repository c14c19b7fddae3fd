#include "cli/kube/http.h"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/flags.h"
#include "common/status.h"

namespace baton::cli::kube {
namespace {

// The type of libcurl's numeric options.
using CurlLong = long;
using CurlList = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

constexpr CurlLong kConnectSeconds = 15;
constexpr CurlLong kCallSeconds = 60;
constexpr size_t kMaxBodyBytes = 128 << 20;

struct Url {
  std::string scheme;
  std::string host;  // An IPv6 address is in brackets.
  std::string port;
  std::string path;  // Without a slash at its end.
};

std::optional<Url> ParseUrl(const std::string& text) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(),
                                                        curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, text.c_str(),
                   CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK) {
    return std::nullopt;
  }
  const auto part = [&parsed](CURLUPart which) {
    char* value = nullptr;
    curl_url_get(parsed.get(), which, &value, CURLU_DEFAULT_PORT);
    const absl::Cleanup release = [value] { curl_free(value); };
    return std::string(value != nullptr ? value : "");
  };
  Url url{part(CURLUPART_SCHEME), absl::AsciiStrToLower(part(CURLUPART_HOST)),
          part(CURLUPART_PORT), part(CURLUPART_PATH)};
  while (url.path.ends_with('/')) url.path.pop_back();
  return url;
}

// An IP address's bytes. Empty for a name.
std::string AddressBytes(std::string host) {
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  char bytes[16];
  if (inet_pton(AF_INET, host.c_str(), bytes) == 1) return {bytes, 4};
  if (inet_pton(AF_INET6, host.c_str(), bytes) == 1) return {bytes, 16};
  return "";
}

bool InNetwork(const std::string& host, const std::string& network) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(network, '/');
  const std::string address = AddressBytes(host);
  const std::string prefix = AddressBytes(parts.first);
  size_t bits = prefix.size() * 8;
  if (address.empty() || address.size() != prefix.size() ||
      (!parts.second.empty() && !absl::SimpleAtoi(parts.second, &bits)) ||
      bits > prefix.size() * 8) {
    return false;
  }
  for (size_t bit = 0; bit < bits; ++bit) {
    if ((address[bit / 8] ^ prefix[bit / 8]) & (0x80 >> bit % 8)) return false;
  }
  return true;
}

// Whether an entry of NO_PROXY covers the server.
bool Covers(std::string entry, const Url& server) {
  if (entry == "*" || InNetwork(server.host, entry)) return true;
  if (entry.ends_with(":" + server.port)) entry.resize(entry.rfind(':'));
  if (entry.starts_with("*.")) entry.erase(0, 1);
  if (entry.starts_with('.')) return server.host.ends_with(entry);
  return server.host == entry || server.host.ends_with("." + entry);
}

std::string ProxyVariable(const std::string& name) {
  for (const std::string& spelling : {absl::AsciiStrToUpper(name), name}) {
    const char* value = std::getenv(spelling.c_str());
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

// By Go's rules, which kubectl follows. libcurl's differ, and would be applied
// to the tls-server-name rather than to the server.
std::string ProxyFor(const Cluster& cluster, const Url& server) {
  std::string proxy = cluster.proxy_url;
  if (proxy.empty()) {
    const std::vector<std::string> direct =
        absl::StrSplit("localhost,127.0.0.0/8,::1," +
                           absl::AsciiStrToLower(ProxyVariable("no_proxy")),
                       absl::ByAnyChar(", "), absl::SkipEmpty());
    for (const std::string& entry : direct) {
      if (Covers(entry, server)) return "";
    }
    proxy = ProxyVariable(server.scheme + "_proxy");
  }
  // The proxy resolves the server's name.
  if (proxy.starts_with("socks5:")) proxy.insert(proxy.find(':'), "h");
  return proxy;
}

void Append(CurlList& list, const std::string& line) {
  list.reset(curl_slist_append(list.release(), line.c_str()));
}

void SetPem(CURL* curl, CURLoption option, const std::string& pem) {
  if (pem.empty()) return;
  curl_blob blob{const_cast<char*>(pem.data()), pem.size(), CURL_BLOB_COPY};
  curl_easy_setopt(curl, option, &blob);
}

size_t Receive(char* data, size_t, size_t size, void* target) {
  auto& body = *static_cast<std::string*>(target);
  body.append(data, size);
  return body.size() > kMaxBodyBytes ? 0 : size;
}

absl::Status Failure(CURLcode code, const std::string& server,
                     const std::string& detail, bool proxied) {
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
      return Unavailable(
          "the cluster at {} is not trusted ({}); check its "
          "certificate-authority and tls-server-name",
          server, detail);
    case CURLE_SSL_CACERT_BADFILE:
      return InvalidArgument(
          "the certificate-authority for {} holds no PEM certificate; replace "
          "it",
          server);
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_BAD_FUNCTION_ARGUMENT:
      return InvalidArgument(
          "the client certificate or key for {} is unusable ({}); replace them",
          server, detail);
    case CURLE_WRITE_ERROR:
      return Unavailable("the cluster at {} sent more than {} MiB", server,
                         kMaxBodyBytes >> 20);
    default:
      return Unavailable(
          "no cluster answers at {} ({}); check the network{}, or choose "
          "another with --context",
          server, detail, proxied ? " and the proxy" : "");
  }
}

}  // namespace

HttpClient::HttpClient(Cluster cluster)
    : cluster_(std::move(cluster)), curl_(curl_easy_init(), curl_easy_cleanup) {
  BATON_CHECK(curl_);
}

absl::StatusOr<HttpResponse> HttpClient::Send(const HttpRequest& request) {
  CURL* curl = curl_.get();
  const auto set_text = [curl](CURLoption option, const std::string& text) {
    curl_easy_setopt(curl, option, text.c_str());
  };
  const Url server = ParseUrl(cluster_.server).value();
  const std::string address = server.host + ":" + server.port;
  CurlList headers(nullptr, curl_slist_free_all);
  CurlList routes(nullptr, curl_slist_free_all);
  char detail[CURL_ERROR_SIZE] = "";
  HttpResponse response;
  // The handle must not go on pointing at these.
  const absl::Cleanup reset = [curl] { curl_easy_reset(curl); };

  // libcurl checks the certificate against the URL's host, so a tls-server-name
  // goes there, and the connection is sent to the real one.
  std::string named = address;
  if (!cluster_.tls_server_name.empty() && server.scheme == "https") {
    named = cluster_.tls_server_name + ":" + server.port;
    Append(routes, named + ":" + address);
    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, routes.get());
  }
  set_text(CURLOPT_URL, fmt::format("{}://{}{}{}", server.scheme, named,
                                    server.path, request.path));
  const std::string proxy = ProxyFor(cluster_, server);
  set_text(CURLOPT_PROXY, proxy);
  set_text(CURLOPT_NOPROXY, "");

  BATON_ASSIGN_OR_RETURN(const std::string authority,
                         cluster_.authority.Read());
  SetPem(curl, CURLOPT_CAINFO_BLOB, authority);
  if (!authority.empty()) {
    // The system's authorities are not trusted as well.
    curl_easy_setopt(curl, CURLOPT_CAINFO, nullptr);
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  if (cluster_.insecure) {
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, CurlLong{0});
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, CurlLong{0});
  }
  SetPem(curl, CURLOPT_SSLCERT_BLOB, request.credential.certificate);
  SetPem(curl, CURLOPT_SSLKEY_BLOB, request.credential.key);
  set_text(CURLOPT_KEYPASSWD, "");  // Or OpenSSL would prompt for one.

  if (named != address) Append(headers, "Host: " + address);
  Append(headers, "Accept: application/json");
  if (!request.credential.token.empty()) {
    Append(headers, "Authorization: Bearer " + request.credential.token);
  }
  for (const auto& [name, value] : request.headers) {
    Append(headers, name + ": " + value);
  }
  if (!request.patch.empty()) {
    Append(headers, request.apply
                        ? "Content-Type: application/apply-patch+yaml"
                        : "Content-Type: application/merge-patch+json");
    set_text(CURLOPT_CUSTOMREQUEST, "PATCH");
    set_text(CURLOPT_COPYPOSTFIELDS, request.patch);
  }
  if (request.remove) set_text(CURLOPT_CUSTOMREQUEST, "DELETE");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  set_text(CURLOPT_USERAGENT, fmt::format("baton/{}", Version()));
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, kCallSeconds);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &response.body);

  if (const CURLcode code = curl_easy_perform(curl); code != CURLE_OK) {
    return Failure(code, server.scheme + "://" + address,
                   *detail != '\0' ? detail : curl_easy_strerror(code),
                   !proxy.empty());
  }
  CurlLong code = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
  response.code = static_cast<int>(code);
  return response;
}

absl::Status CheckUrls(const Cluster& cluster) {
  if (!ParseUrl(cluster.server) || !(cluster.server.starts_with("https://") ||
                                     cluster.server.starts_with("http://"))) {
    return InvalidArgument("the server must be an https:// or http:// URL");
  }
  if (const std::string& name = cluster.tls_server_name; !name.empty()) {
    const std::optional<Url> url = ParseUrl("https://" + name);
    if (!url || url->host != absl::AsciiStrToLower(name)) {
      return InvalidArgument("tls-server-name must be a host's name");
    }
  }
  if (!cluster.proxy_url.empty()) {
    const std::string scheme =
        ParseUrl(cluster.proxy_url).value_or(Url{}).scheme;
    if (scheme != "http" && scheme != "https" && scheme != "socks5") {
      return InvalidArgument(
          "proxy-url must be an http://, https:// or socks5:// URL");
    }
  }
  return absl::OkStatus();
}

std::string PercentEncode(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_') {
      result += c;
    } else {
      result += fmt::format("%{:02X}", static_cast<uint8_t>(c));
    }
  }
  return result;
}

}  // namespace baton::cli::kube
