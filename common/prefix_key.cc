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

template <typename Values>
void AppendBytes(const Values& values, std::string& message) {
  message.append(reinterpret_cast<const char*>(values.data()),
                 std::span(values).size_bytes());
}

}  // namespace

PrefixId IdOf(const PrefixKey& key) {
  PrefixId id = 0;
  for (size_t i = 0; i < sizeof(id); ++i) id = id << 8 | key[i];
  return id;
}

ImageDigest DigestOfImage(std::string_view salt, int32_t width, int32_t height,
                          std::string_view pixels) {
  std::string message = "I";
  AppendBytes(Sha256(pixels), message);
  AppendBytes(std::array{width, height}, message);
  return Sha256(message.append(salt));
}

void ExtendPrefixKeys(std::string_view salt, std::span<const int32_t> tokens,
                      std::span<const PromptImage> images, int32_t page_size,
                      std::vector<PrefixKey>& keys) {
  std::string message;
  while ((keys.size() + 1) * page_size <= tokens.size()) {
    // The leading letters keep a salt from posing as a page.
    const PrefixKey parent =
        keys.empty() ? Sha256("S" + std::string(salt)) : keys.back();
    const auto first = static_cast<int32_t>(keys.size()) * page_size;
    message = "P";
    AppendBytes(parent, message);
    AppendBytes(tokens.subspan(first, page_size), message);
    for (const PromptImage& image : images) {
      if (image.begin >= first + page_size || image.end <= first) continue;
      AppendBytes(image.digest, message);
      AppendBytes(std::array{image.begin, image.end}, message);
    }
    keys.push_back(Sha256(message));
  }
}

}  // namespace baton
