// Keys and shared secrets. No message made here quotes one.
#ifndef BATON_COMMON_SECRET_H_
#define BATON_COMMON_SECRET_H_

#include <array>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/headers.h"

namespace baton {

inline constexpr char kApiKeyVariable[] = "BATON_API_KEY";
inline constexpr char kAdminKeyVariable[] = "BATON_ADMIN_KEY";
inline constexpr char kWorkerSecretVariable[] = "BATON_WORKER_SECRET";

// Stands for a secret in comparisons, whose time depends on neither its length
// nor how much of it matches.
class Fingerprint {
 public:
  explicit Fingerprint(std::string_view secret);

  bool operator==(const Fingerprint& other) const;
  // Whether one of PresentedKeys(headers) is the secret.
  bool IsIn(const Headers& headers) const;

 private:
  std::array<unsigned char, 32> digest_;
};

// Fails, blaming `source`, if a header could not carry `secret`.
absl::Status CheckSecret(std::string_view secret, std::string_view source);

// The value of `flag`, or else of the environment's `variable`, checked. Empty
// if there is neither.
absl::StatusOr<std::string> ChooseSecret(const std::string& value,
                                         const char* flag,
                                         const char* variable);

// What this process's environment held when first asked; empty for none.
const std::string& WorkerSecret();

// 64 hex digits.
std::string RandomSecret();
// 64 hex digits that depend on both, and from which `secret` cannot be had.
std::string DeriveFromSecret(std::string_view secret, std::string_view purpose);

}  // namespace baton

#endif  // BATON_COMMON_SECRET_H_
