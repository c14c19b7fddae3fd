#include "kvtransfer/manifest.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/protocol.h"
#include "common/status.h"

namespace baton::kvtransfer {
namespace {

using Entries = std::vector<std::pair<std::string, std::string>>;

constexpr char kRanksField[] = "ranks";

// Causes come before their effects, so that the first difference is the one
// an operator can act on. Only with `places` do they depend on how ranks share
// the cache.
Entries EntriesOf(const v1::Manifest& manifest, bool places) {
  Entries entries = {
      {"protocol_version", std::to_string(manifest.protocol_version())}};
  for (const auto& field : manifest.fields()) {
    if (places || field.name() != kRanksField)
      entries.emplace_back(field.name(), field.value());
  }
  for (const auto& region : manifest.regions()) {
    entries.emplace_back("region " + region.name(), region.format());
    if (!places) continue;
    entries.back().second +=
        fmt::format(" in {} bytes at {}", region.bytes(), region.offset());
  }
  if (places)
    entries.emplace_back("page_bytes", std::to_string(manifest.page_bytes()));
  return entries;
}

std::string ValueOf(const Entries& entries, const std::string& name) {
  const auto found =
      std::ranges::find(entries, name, &Entries::value_type::first);
  return found == entries.end() ? "absent" : found->second;
}

struct Difference {
  std::string name;
  std::string left;
  std::string right;
};

std::optional<Difference> FirstDifference(const Entries& left,
                                          const Entries& right) {
  for (const Entries* side : {&right, &left}) {
    for (const auto& [name, value] : *side) {
      Difference values{name, ValueOf(left, name), ValueOf(right, name)};
      if (values.left != values.right) return values;
    }
  }
  return std::nullopt;
}

// Planes that did not add up would leave bytes behind, with no error.
absl::Status AddToSplit(const Region& from, int64_t offset, v1::Split& split) {
  const int32_t ranks = split.data_parallel() ? 1 : split.ranks();
  const int64_t in_planes =
      std::reduce(from.planes.begin(), from.planes.end(), int64_t{0}) *
      std::max(from.heads / ranks, 1) * split.page_size() / from.context_ranks;
  if (split.page_size() > 0 && in_planes != from.bytes) {
    return FailedPrecondition("region {} has {} bytes, and its planes have {}",
                              from.name, from.bytes, in_planes);
  }
  v1::Split::Region& region = *split.add_regions();
  region.set_name(from.name);
  region.set_table(from.table);
  region.set_offset(offset);
  region.set_heads(from.heads);
  region.mutable_planes()->Add(from.planes.begin(), from.planes.end());
  region.set_context_ranks(from.context_ranks);
  return absl::OkStatus();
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
  const auto add_field = [&](const std::string& name,
                             const std::string& value) {
    v1::Manifest::Field& field = *manifest.add_fields();
    field.set_name(name);
    field.set_value(value);
  };
  for (const auto& [name, value] : contents.fields) add_field(name, value);
  if (contents.ranks > 1)
    add_field(kRanksField, std::to_string(contents.ranks));
  v1::Split& split = *manifest.mutable_split();
  split.set_ranks(contents.ranks);
  split.set_data_parallel(contents.data_parallel);
  split.set_page_size(contents.page_size);
  split.set_page_bytes(pool.page_bytes);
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
    BATON_RETURN_IF_ERROR(AddToSplit(from, offset, split));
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
  const bool groups = prefill.split().ranks() > 1 || decode.split().ranks() > 1;
  if (groups && prefill.has_split() != decode.has_split()) {
    return FailedPrecondition(
        "the workers differ in ranks: the {} worker's release cannot pair with "
        "a group",
        prefill.has_split() ? "decode" : "prefill");
  }
  // Between groups, the splits say where the regions lie.
  const bool places = !groups;
  const std::optional<Difference> difference =
      FirstDifference(EntriesOf(prefill, places), EntriesOf(decode, places));
  if (!difference) return absl::OkStatus();
  return FailedPrecondition(
      "the workers differ in {}: prefill has {}, decode has {}{}",
      difference->name, difference->left, difference->right,
      DescribeMissingRegions(prefill, decode));
}

absl::Status CompareRanks(const v1::Manifest& first, const v1::Manifest& other,
                          int32_t rank) {
  const std::optional<Difference> difference = FirstDifference(
      EntriesOf(first, /*places=*/true), EntriesOf(other, /*places=*/true));
  if (!difference) return absl::OkStatus();
  return FailedPrecondition(
      "the ranks differ in {}: rank 0 has {}, rank {} has {}", difference->name,
      difference->left, rank, difference->right);
}

}  // namespace baton::kvtransfer
