#include "kvtransfer/manifest.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "common/protocol.h"
#include "common/status.h"

namespace baton::kvtransfer {
namespace {

using Entries = std::vector<std::pair<std::string, std::string>>;

// Causes come before their effects, so that the first difference is the one
// an operator can act on.
Entries EntriesOf(const v1::Manifest& manifest) {
  Entries entries = {
      {"protocol_version", std::to_string(manifest.protocol_version())}};
  for (const auto& field : manifest.fields()) {
    entries.emplace_back(field.name(), field.value());
  }
  for (const auto& region : manifest.regions()) {
    entries.emplace_back("region " + region.name(),
                         fmt::format("{} in {} bytes at {}", region.format(),
                                     region.bytes(), region.offset()));
  }
  entries.emplace_back("page_bytes", std::to_string(manifest.page_bytes()));
  return entries;
}

std::string ValueOf(const Entries& entries, const std::string& name) {
  const auto found =
      std::ranges::find(entries, name, &Entries::value_type::first);
  return found == entries.end() ? "absent" : found->second;
}

// Whatever the first difference is, these are what decode would be left
// without.
std::string DescribeMissingRegions(const v1::Manifest& prefill,
                                   const v1::Manifest& decode) {
  constexpr size_t kMostNamed = 4;
  std::vector<std::string> names;
  for (const v1::Manifest::Region& region : decode.regions()) {
    if (std::ranges::count(prefill.regions(), region.name(),
                           &v1::Manifest::Region::name) == 0) {
      names.push_back(region.name());
    }
  }
  if (names.empty()) return "";
  if (names.size() > kMostNamed) {
    names[kMostNamed] = fmt::format("{} more", names.size() - kMostNamed);
    names.resize(kMostNamed + 1);
  }
  return fmt::format("; prefill's pool lacks {}", fmt::join(names, ", "));
}

}  // namespace

absl::StatusOr<v1::Manifest> MakeManifest(const CacheContents& contents,
                                          const Pool& pool) {
  v1::Manifest manifest;
  manifest.set_protocol_version(kTransferVersion);
  manifest.set_page_bytes(pool.page_bytes);
  for (const auto& [name, value] : contents.fields) {
    v1::Manifest::Field& field = *manifest.add_fields();
    field.set_name(name);
    field.set_value(value);
  }
  for (const Region& from : contents.regions) {
    const int64_t offset = reinterpret_cast<intptr_t>(from.in_first_page) -
                           reinterpret_cast<intptr_t>(pool.base);
    if (from.page_stride != pool.page_bytes ||
        !pool.Holds({offset, from.bytes})) {
      return FailedPrecondition(
          "region {} lies outside the pool that is transferred", from.name);
    }
    v1::Manifest::Region& region = *manifest.add_regions();
    region.set_name(from.name);
    region.set_format(from.format);
    region.set_offset(offset);
    region.set_bytes(from.bytes);
  }
  return manifest;
}

absl::Status CheckRegionsAreOffered(const v1::Manifest& manifest,
                                    const v1::PoolAccess& pool) {
  // The spare page comes last.
  const int64_t last_page = pool.pages() * manifest.page_bytes();
  for (const v1::Manifest::Region& region : manifest.regions()) {
    if (pool.pages() < 1 ||
        last_page + region.offset() + region.bytes() > pool.bytes()) {
      return FailedPrecondition(
          "region {} lies outside the {} bytes that prefill has registered for "
          "{} pages",
          region.name(), pool.bytes(), pool.pages());
    }
  }
  return absl::OkStatus();
}

absl::Status CompareManifests(const v1::Manifest& prefill,
                              const v1::Manifest& decode) {
  const Entries of_prefill = EntriesOf(prefill);
  const Entries of_decode = EntriesOf(decode);
  for (const Entries* side : {&of_decode, &of_prefill}) {
    for (const auto& [name, value] : *side) {
      const std::string in_prefill = ValueOf(of_prefill, name);
      const std::string in_decode = ValueOf(of_decode, name);
      if (in_prefill != in_decode) {
        return FailedPrecondition(
            "the workers differ in {}: prefill has {}, decode has {}{}", name,
            in_prefill, in_decode, DescribeMissingRegions(prefill, decode));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace baton::kvtransfer
