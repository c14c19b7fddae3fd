#include "common/addresses.h"

#include <netdb.h>
#include <netinet/in.h>

#include <set>

#include "common/status.h"

namespace baton {
namespace {

bool IsLoopback(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const in_addr& v4 = reinterpret_cast<const sockaddr_in&>(address).sin_addr;
    return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr& v6 = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&v6) ||
         (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET);
}

bool AllLoopback(const addrinfo* list) {
  for (; list != nullptr; list = list->ai_next) {
    if (!IsLoopback(*list->ai_addr)) return false;
  }
  return true;
}

// Returns getaddrinfo's code.
int Resolve(const std::string& host, int port,
            std::shared_ptr<const addrinfo>& result) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name = bracketed ? host.substr(1, host.size() - 2) : host;
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (error == 0) result.reset(list, freeaddrinfo);
  return error;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const addrinfo>> ResolveHost(
    const std::string& host, int port) {
  std::shared_ptr<const addrinfo> list;
  if (const int error = Resolve(host, port, list)) {
    return InvalidArgument("cannot resolve '{}': {}", host,
                           gai_strerror(error));
  }
  return list;
}

absl::StatusOr<std::vector<std::string>> LookUpAddresses(
    const std::string& name, int port) {
  std::shared_ptr<const addrinfo> list;
  if (const int error = Resolve(name, port, list);
      error != 0 && error != EAI_NONAME && error != EAI_NODATA) {
    return Unavailable("cannot resolve '{}': {}", name, gai_strerror(error));
  }
  std::set<std::string> found;
  for (const addrinfo* at = list.get(); at != nullptr; at = at->ai_next) {
    char ip[NI_MAXHOST];
    if (getnameinfo(at->ai_addr, at->ai_addrlen, ip, sizeof(ip), nullptr, 0,
                    NI_NUMERICHOST) != 0) {
      continue;
    }
    found.insert(at->ai_family == AF_INET6 ? fmt::format("[{}]:{}", ip, port)
                                           : fmt::format("{}:{}", ip, port));
  }
  return std::vector(found.begin(), found.end());
}

bool IsLoopback(const std::string& host) {
  const auto list = ResolveHost(host, 0);
  return list.ok() && AllLoopback(list->get());
}

absl::Status RequireLoopback(const std::string& host, std::string_view remedy) {
  const auto list = ResolveHost(host, 0);
  BATON_RETURN_IF_ERROR(Annotate(list.status(), "--host"));
  if (AllLoopback(list->get())) return absl::OkStatus();
  return FailedPrecondition(
      "--host {} is not loopback, and anyone who can reach it would be let "
      "in: {}, or add {} if you trust the network",
      host, remedy, kAllowUnauthenticatedFlag);
}

}  // namespace baton
