#include "worker/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "common/addresses.h"
#include "common/log.h"
#include "common/status.h"
#include "kvtransfer/ucx/port_range.h"

namespace baton {
namespace {

void SetUnlessGiven(const char* name, const std::string& value,
                    const char* flag) {
  const char* given = std::getenv(name);
  if (given == nullptr) {
    setenv(name, value.c_str(), /*replace=*/0);
  } else if (given != value) {
    LogInfo("{}={} overrides {}", name, given, flag);
  }
}

bool Matches(const sockaddr* address, int family, const in6_addr& wanted) {
  if (address == nullptr || address->sa_family != family) return false;
  if (family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    return std::memcmp(&v4->sin_addr, &wanted, sizeof(in_addr)) == 0;
  }
  const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
  return IN6_ARE_ADDR_EQUAL(&v6->sin6_addr, &wanted);
}

absl::StatusOr<std::string> InterfaceWith(const std::string& ip, int family) {
  in6_addr wanted{};
  if (inet_pton(family, ip.c_str(), &wanted) != 1) {
    return InvalidArgument("'{}' is not an IP address", ip);
  }
  if (IsLoopback(ip)) return "lo";
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) {
    return Unavailable("cannot list the interfaces: {}", std::strerror(errno));
  }
  const absl::Cleanup release = [list] { freeifaddrs(list); };
  for (const ifaddrs* at = list; at != nullptr; at = at->ifa_next) {
    // A label such as "eth0:1" is no device.
    if (Matches(at->ifa_addr, family, wanted))
      return std::string(at->ifa_name, std::strcspn(at->ifa_name, ":"));
  }
  return InvalidArgument("no interface of this machine has {}", ip);
}

// Each as ",mlx5_0:1". Naming an interface would otherwise rule them out.
std::string RdmaDevices() {
  namespace fs = std::filesystem;
  std::string list;
  std::error_code none;
  for (const fs::path& device :
       fs::directory_iterator("/sys/class/infiniband", none)) {
    for (const fs::path& port :
         fs::directory_iterator(device / "ports", none)) {
      list += fmt::format(",{}:{}", device.filename().string(),
                          port.filename().string());
    }
  }
  return list;
}

absl::Status Advertise(const WorkerOptions& options) {
  const std::string& ip = options.advertise_address;
  const bool nccl = options.transport == "nccl";
  constexpr char kFlag[] = "--advertise-address";
  const bool ipv6 = ip.find(':') != std::string::npos;
  const auto device = InterfaceWith(ip, ipv6 ? AF_INET6 : AF_INET);
  BATON_RETURN_IF_ERROR(Annotate(device.status(), kFlag));
  if (nccl || options.engine.parallelism.ranks > 1) {
    SetUnlessGiven("NCCL_SOCKET_IFNAME", "=" + *device, kFlag);
    SetUnlessGiven("NCCL_SOCKET_FAMILY", ipv6 ? "AF_INET6" : "AF_INET", kFlag);
  }
  if (!nccl) {
    SetUnlessGiven("UCX_NET_DEVICES", *device + RdmaDevices(), kFlag);
    if (ipv6) SetUnlessGiven("UCX_TCP_AF_PRIO", "inet6,inet", kFlag);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ConfigureNetwork(const WorkerOptions& options) {
  if (!options.advertise_address.empty()) {
    BATON_RETURN_IF_ERROR(Advertise(options));
  } else if (options.on_loopback()) {
    setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  }
  if (options.ucx_port_range.empty()) return absl::OkStatus();
  const auto range = kvtransfer::ParsePortRange(options.ucx_port_range);
  BATON_RETURN_IF_ERROR(Annotate(range.status(), "--ucx-port-range"));
  SetUnlessGiven(kvtransfer::kPortRangeVariable,
                 fmt::format("{}-{}", range->first, range->last),
                 "--ucx-port-range");
  return absl::OkStatus();
}

}  // namespace baton
