#include "common/prefix_key.h"

#include <openssl/evp.h>

#include <string>

#include "common/status.h"

namespace baton {
namespace {

PrefixKey Sha256(std::string_view bytes) {
  // Fetched once: looking the algorithm up costs more than hashing a page.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  PrefixKey key;
  BATON_CHECK(EVP_Digest(bytes.data(), bytes.size(), key.data(), nullptr,
                         kSha256, nullptr) == 1);
  return key;
}

}  // namespace

PrefixId IdOf(const PrefixKey& key) {
  PrefixId id = 0;
  for (size_t i = 0; i < sizeof(id); ++i) id = id << 8 | key[i];
  return id;
}

void ExtendPrefixKeys(std::string_view salt, std::span<const int32_t> tokens,
                      int32_t page_size, std::vector<PrefixKey>& keys) {
  std::string message;
  while ((keys.size() + 1) * page_size <= tokens.size()) {
    // The leading letters keep a salt from posing as a page.
    const PrefixKey parent =
        keys.empty() ? Sha256("S" + std::string(salt)) : keys.back();
    const auto page = tokens.subspan(keys.size() * page_size, page_size);
    message = "P";
    message.append(parent.begin(), parent.end());
    message.append(reinterpret_cast<const char*>(page.data()),
                   page.size_bytes());
    keys.push_back(Sha256(message));
  }
}

}  // namespace baton
