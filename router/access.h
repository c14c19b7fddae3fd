// API keys, their limits, and the admin key, for both front ends.
#ifndef BATON_ROUTER_ACCESS_H_
#define BATON_ROUTER_ACCESS_H_

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/front_end.h"
#include "common/secret.h"
#include "router/caller.h"

namespace baton::router {

// Any thread may call it. Its callers' permits may outlive it.
class Access {
 public:
  using Time = std::chrono::steady_clock::time_point;

  Access(const std::vector<ApiKey>& keys, const std::string& admin_key);

  // Unauthenticated if there are API keys and `headers` has none of them.
  absl::Status CheckClient(const Headers& headers) const;

  // The same, and then counts a request against the key's limits. Past one, it
  // is ResourceExhausted with kRetryAfterPayload, and counts for nothing.
  absl::StatusOr<Caller> Admit(
      const Headers& headers,
      Time now = std::chrono::steady_clock::now()) const;

  // Gives up the place that Admit's `permit` holds, without waiting for its
  // last owner: a client that has its answer may at once send another request.
  // It may be null, or released already.
  static void Release(const std::shared_ptr<void>& permit);

  // Admin is open only while there is no key of either kind.
  absl::Status CheckAdmin(const Headers& headers) const;

 private:
  class Account;
  class Permit;

  // Null if there are no API keys.
  absl::StatusOr<std::shared_ptr<Account>> Identify(
      const Headers& headers) const;

  std::vector<std::shared_ptr<Account>> accounts_;
  std::optional<Fingerprint> admin_key_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_ACCESS_H_
