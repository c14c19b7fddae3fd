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
  // These four are as in v1::Split::Region.
  int32_t table = 0;
  int32_t heads = 1;
  std::vector<int32_t> planes;
  int32_t context_ranks = 1;
};

// What a worker's pages mean.
struct CacheContents {
  std::vector<std::pair<std::string, std::string>> fields;
  std::vector<Region> regions;  // As each rank holds them.
  int32_t page_size = 0;
  int32_t ranks = 1;
  bool data_parallel = false;
};

// Fails, naming the region, unless every one lies inside `pool`'s pages: a
// buffer kept elsewhere would stay behind in a transfer, with no error.
absl::StatusOr<v1::Manifest> MakeManifest(const CacheContents& contents,
                                          const Pool& pool);

// OK if decode can use prefill's pages, however their ranks share them.
// Otherwise FailedPrecondition, naming the first field or region that differs
// and both values, and the regions of decode's that prefill lacks.
absl::Status CompareManifests(const v1::Manifest& prefill,
                              const v1::Manifest& decode);

// The same for two ranks of one worker, whose manifests must be equal.
absl::Status CompareRanks(const v1::Manifest& first, const v1::Manifest& other,
                          int32_t rank);

// FailedPrecondition, naming the region, unless each of `manifest`'s lies
// within what `pool` offers, in every page.
absl::Status CheckRegionsAreOffered(const v1::Manifest& manifest,
                                    const v1::PoolAccess& pool);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_MANIFEST_H_
