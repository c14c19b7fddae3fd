#include "router/access.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "router/field_error.h"

namespace baton::router {
namespace {

using std::chrono::nanoseconds;
using std::chrono::seconds;

constexpr nanoseconds kMinute = std::chrono::minutes(1);

absl::Status OverLimit(const absl::Status& error, seconds wait) {
  return WithPayload(WithPayload(error, kReasonPayload, "rate_limit_exceeded"),
                     kRetryAfterPayload, std::to_string(wait.count()));
}

}  // namespace

// One key, and what it has used.
class Access::Account {
 public:
  explicit Account(const ApiKey& key)
      : name(key.name),
        fingerprint(key.secret),
        salt(DeriveFromSecret(key.secret, "baton prefix cache")),
        max_concurrent_(key.max_concurrent),
        per_minute_(key.requests_per_minute) {}

  absl::Status Enter(Time now) {
    const absl::MutexLock lock(&mutex_);
    if (max_concurrent_ > 0 && live_ >= max_concurrent_) {
      return OverLimit(
          ResourceExhausted("this API key's limit of concurrent requests is {}",
                            max_concurrent_),
          seconds(1));
    }
    if (per_minute_ > 0) {
      const Time refilled = std::max(refilled_at_, now) + kMinute / per_minute_;
      if (const nanoseconds wait = refilled - now - kMinute; wait.count() > 0) {
        return OverLimit(
            ResourceExhausted("this API key's limit of requests a minute is {}",
                              per_minute_),
            std::chrono::ceil<seconds>(wait));
      }
      refilled_at_ = refilled;
    }
    ++live_;
    return absl::OkStatus();
  }

  void Leave() {
    const absl::MutexLock lock(&mutex_);
    --live_;
  }

  const std::string name;
  const Fingerprint fingerprint;
  const std::string salt;

 private:
  const int max_concurrent_;
  const int per_minute_;
  absl::Mutex mutex_;
  int live_ ABSL_GUARDED_BY(mutex_) = 0;
  // When a bucket that holds a minute's requests will be full again.
  Time refilled_at_ ABSL_GUARDED_BY(mutex_);
};

class Access::Permit {
 public:
  explicit Permit(std::shared_ptr<Account> account)
      : account_(std::move(account)) {}
  ~Permit() { Release(); }

  void Release() {
    if (held_.exchange(false)) account_->Leave();
  }

 private:
  const std::shared_ptr<Account> account_;
  std::atomic<bool> held_ = true;
};

Access::Access(const std::vector<ApiKey>& keys, const std::string& admin_key) {
  for (const ApiKey& key : keys) {
    accounts_.push_back(std::make_shared<Account>(key));
  }
  if (!admin_key.empty()) admin_key_.emplace(admin_key);
}

absl::StatusOr<std::shared_ptr<Access::Account>> Access::Identify(
    const Headers& headers) const {
  std::shared_ptr<Account> found;
  if (accounts_.empty()) return found;
  const std::vector<std::string_view> keys = PresentedKeys(headers);
  for (const std::string_view key : keys) {
    const Fingerprint presented(key);
    for (const std::shared_ptr<Account>& account : accounts_) {
      if (account->fingerprint == presented) found = account;
    }
    if (found) return found;
  }
  return WithPayload(
      keys.empty()
          ? Unauthenticated("an API key is needed: send `Authorization: Bearer "
                            "KEY` or `x-api-key: KEY`")
          : Unauthenticated("the API key is not valid"),
      kReasonPayload, "invalid_api_key");
}

absl::Status Access::CheckClient(const Headers& headers) const {
  return Identify(headers).status();
}

absl::StatusOr<Caller> Access::Admit(const Headers& headers, Time now) const {
  BATON_ASSIGN_OR_RETURN(const std::shared_ptr<Account> account,
                         Identify(headers));
  Caller caller{.traceparent = TraceparentOf(headers)};
  if (!account) return caller;
  BATON_RETURN_IF_ERROR(account->Enter(now));
  caller.permit = std::make_shared<Permit>(account);
  caller.key_name = account->name;
  caller.cache_salt = account->salt;
  return caller;
}

void Access::Release(const std::shared_ptr<void>& permit) {
  if (permit) static_cast<Permit*>(permit.get())->Release();
}

absl::Status Access::CheckAdmin(const Headers& headers) const {
  if (admin_key_ ? admin_key_->IsIn(headers) : accounts_.empty()) {
    return absl::OkStatus();
  }
  return Unauthenticated(
      "this needs the admin key that the server was started with (--admin-key "
      "or {}); a server with API keys and no admin key lets nobody in",
      kAdminKeyVariable);
}

}  // namespace baton::router
