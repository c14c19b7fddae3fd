// Finds the members of an uncompressed zip archive, where they lie.
#ifndef BATON_ENGINE_WEIGHTS_ZIP_H_
#define BATON_ENGINE_WEIGHTS_ZIP_H_

#include <map>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

// Each member's contents, by name.
using ZipMembers = std::map<std::string_view, std::string_view>;

// The result points into `archive`. Reads zip64, and refuses a compressed or
// encrypted member. Checksums are not verified: that would read every byte, and
// PyTorch can leave them out.
absl::StatusOr<ZipMembers> ReadZip(std::string_view archive);

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_ZIP_H_
