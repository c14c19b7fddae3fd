#include "kvtransfer/manifest.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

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

}  // namespace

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
            "the workers differ in {}: prefill has {}, decode has {}", name,
            in_prefill, in_decode);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace baton::kvtransfer
