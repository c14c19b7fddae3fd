// Rule 4: two workers pair only if their manifests match, and if everything
// that decode will read can really be transferred.
#ifndef BATON_KVTRANSFER_MANIFEST_H_
#define BATON_KVTRANSFER_MANIFEST_H_

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/v1/transfer.pb.h"
#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

// A part of the cache, where the model really reads it.
struct Region {
  std::string name;
  std::string format;
  const void* in_first_page = nullptr;
  int64_t page_stride = 0;
  int64_t bytes = 0;  // In each page.
};

// What a worker's pages mean.
struct CacheContents {
  std::vector<std::pair<std::string, std::string>> fields;
  std::vector<Region> regions;
};

// Fails, naming the region, unless every one lies inside `pool`'s pages: a
// buffer kept elsewhere would stay behind in a transfer, with no error.
absl::StatusOr<v1::Manifest> MakeManifest(const CacheContents& contents,
                                          const Pool& pool);

// OK if decode can use prefill's pages as they are. Otherwise
// FailedPrecondition, naming the first field or region that differs and both
// values, and the regions of decode's that prefill lacks.
absl::Status CompareManifests(const v1::Manifest& prefill,
                              const v1::Manifest& decode);

// FailedPrecondition, naming the region, unless each of `manifest`'s lies
// within what `pool` offers, in every page.
absl::Status CheckRegionsAreOffered(const v1::Manifest& manifest,
                                    const v1::PoolAccess& pool);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_MANIFEST_H_
