#include "common/secret.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cstdlib>

#include "common/status.h"

namespace baton {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

// Well within gRPC's 8 KiB of metadata.
constexpr size_t kMaxSecretBytes = 1024;

const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string Hex(const Digest& bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Fingerprint::Fingerprint(std::string_view secret) {
  BATON_CHECK(SHA256(Bytes(secret), secret.size(), digest_.data()) != nullptr);
}

bool Fingerprint::operator==(const Fingerprint& other) const {
  return CRYPTO_memcmp(digest_.data(), other.digest_.data(), digest_.size()) ==
         0;
}

bool Fingerprint::IsIn(const Headers& headers) const {
  return std::ranges::any_of(
      PresentedKeys(headers),
      [this](std::string_view key) { return *this == Fingerprint(key); });
}

absl::Status CheckSecret(std::string_view secret, std::string_view source) {
  if (secret.size() > kMaxSecretBytes) {
    return InvalidArgument("{} is longer than {} bytes", source,
                           kMaxSecretBytes);
  }
  if (std::ranges::all_of(secret, [](char c) { return c > ' ' && c <= '~'; })) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "{} must be printable ASCII, with no space or line break", source);
}

absl::StatusOr<std::string> ChooseSecret(const std::string& value,
                                         const char* flag,
                                         const char* variable) {
  std::string secret = value.empty() ? Variable(variable) : value;
  BATON_RETURN_IF_ERROR(CheckSecret(secret, value.empty() ? variable : flag));
  return secret;
}

const std::string& WorkerSecret() {
  static const auto* secret = new std::string(Variable(kWorkerSecretVariable));
  return *secret;
}

std::string RandomSecret() {
  Digest bytes;
  BATON_CHECK(RAND_bytes(bytes.data(), bytes.size()) == 1);
  return Hex(bytes);
}

std::string DeriveFromSecret(std::string_view secret,
                             std::string_view purpose) {
  Digest digest;
  BATON_CHECK(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                   Bytes(purpose), purpose.size(), digest.data(),
                   nullptr) != nullptr);
  return Hex(digest);
}

}  // namespace baton
