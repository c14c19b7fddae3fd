#include "kvtransfer/service.h"

#include <utility>

#include "common/status.h"
#include "kvtransfer/manifest.h"

namespace baton::kvtransfer {

TransferService::TransferService(v1::Manifest manifest, const Pool& pool,
                                 std::unique_ptr<Transport> transport,
                                 kernels::Device& device,
                                 std::chrono::milliseconds timeout)
    : manifest_(std::move(manifest)),
      pool_(pool),
      transport_(std::move(transport)),
      device_(device),
      timeout_(timeout) {
  BATON_CHECK(manifest_.page_bytes() == pool_.page_bytes);
}

absl::StatusOr<v1::HandshakeResponse> TransferService::Accept(
    const v1::HandshakeRequest& request) const {
  BATON_RETURN_IF_ERROR(CompareManifests(manifest_, request.manifest()));
  v1::HandshakeResponse response;
  *response.mutable_manifest() = manifest_;
  *response.mutable_pool() = transport_->access();
  return response;
}

absl::StatusOr<std::vector<uint64_t>> TransferService::Checksum(
    std::span<const int32_t> pages) const {
  std::vector<uint64_t> sums(pages.size());
  if (!pages.empty() &&
      !device_.ChecksumPages(pool_.base, pool_.page_bytes, pages, sums)) {
    return Internal("cannot checksum pages: {}", device_.error());
  }
  return sums;
}

absl::StatusOr<Peer> TransferService::Link(
    const v1::HandshakeResponse& response) const {
  BATON_RETURN_IF_ERROR(CompareManifests(response.manifest(), manifest_));
  Peer peer{transport_->Connect(response.pool()), response.pool().pages()};
  const PageRun spare{
      .source = peer.pages, .destination = pool_.pages, .count = 1};
  BATON_RETURN_IF_ERROR(Annotate(peer.connection->Read({&spare, 1}, timeout_),
                                 "the trial transfer failed"));
  return peer;
}

absl::Status TransferService::Pull(
    const Peer& peer, const v1::PrefillNotice& notice,
    std::span<const int32_t> destinations) const {
  BATON_CHECK(std::ssize(destinations) == notice.pages_size());
  if (notice.checksums_size() != notice.pages_size()) {
    return DataLoss("prefill announced {} pages with {} checksums",
                    notice.pages_size(), notice.checksums_size());
  }
  const std::span<const int32_t> sources(notice.pages().data(),
                                         destinations.size());
  for (const int32_t page : sources) {
    if (page < 0 || page >= peer.pages) {
      return DataLoss("prefill announced page {} of a pool of {}", page,
                      peer.pages);
    }
  }
  if (sources.empty()) return absl::OkStatus();

  BATON_RETURN_IF_ERROR(
      peer.connection->Read(PlanRuns(sources, destinations), timeout_));
  BATON_ASSIGN_OR_RETURN(const std::vector<uint64_t> sums,
                         Checksum(destinations));
  for (int i = 0; i < notice.checksums_size(); ++i) {
    if (sums[i] != notice.checksums(i)) {
      return DataLoss("prefill's page {} failed its checksum", sources[i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace baton::kvtransfer
