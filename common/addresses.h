// The addresses that a --host stands for.
#ifndef BATON_COMMON_ADDRESSES_H_
#define BATON_COMMON_ADDRESSES_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

struct addrinfo;

namespace baton {

// A list of one or more, for TCP. An IPv6 address may be in brackets.
absl::StatusOr<std::shared_ptr<const addrinfo>> ResolveHost(
    const std::string& host, int port);

// Each address of `name` as IP:PORT, sorted. Empty if the name does not exist
// or has no address; an error means that nothing is known. Blocks.
absl::StatusOr<std::vector<std::string>> LookUpAddresses(
    const std::string& name, int port);

// Whether `host` resolves, and only to loopback addresses.
bool IsLoopback(const std::string& host);

inline constexpr char kAllowUnauthenticatedFlag[] = "--allow-unauthenticated";

// For a server with no credential: fails unless `host` is loopback. `remedy`
// says how to give it one.
absl::Status RequireLoopback(const std::string& host, std::string_view remedy);

}  // namespace baton

#endif  // BATON_COMMON_ADDRESSES_H_
