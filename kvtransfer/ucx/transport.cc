#include "kvtransfer/ucx/transport.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/log.h"
#include "common/status.h"
#include "kvtransfer/page_parts.h"
#include "kvtransfer/session.h"
#include "kvtransfer/staging.h"
#include "kvtransfer/ucx/asked_reads.h"
#include "kvtransfer/ucx/endpoint.h"
#include "kvtransfer/ucx/staging_buffers.h"
#include "kvtransfer/ucx/worker.h"

namespace baton::kvtransfer {
namespace {

using Registration = UcxContext::Registration;

// The fastest kind of network among an endpoint's transports.
std::string NetworkOf(UcxEndpoint& endpoint) {
  const std::vector<std::string> names = endpoint.Transports();
  const auto has = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return std::ranges::any_of(prefixes,
                                 [&](auto p) { return name.starts_with(p); });
    });
  };
  if (has({"rc_", "dc_", "srd"})) return "rdma";
  return has({"sysv", "posix", "cma", "xpmem", "knem", "self"})
             ? "shared_memory"
             : "tcp";
}

class UcxConnection : public Connection {
 public:
  UcxConnection(std::unique_ptr<UcxEndpoint> endpoint, const std::string& kind,
                bool staged)
      : endpoint_(std::move(endpoint)) {
    path_.set_kind(kind);
    path_.set_staged(staged);
  }
  v1::LinkPath path() const override { return path_; }

 protected:
  UcxEndpoint& endpoint() { return *endpoint_; }

 private:
  const std::unique_ptr<UcxEndpoint> endpoint_;
  v1::LinkPath path_;
};

// The mapping keeps the peer's memory alive even if the peer dies, so a copy
// always finishes.
class MappedConnection final : public UcxConnection {
 public:
  MappedConnection(std::unique_ptr<UcxEndpoint> endpoint,
                   const RemotePool& remote, const Pool& local,
                   kernels::Device& device)
      : UcxConnection(std::move(endpoint), "cuda_ipc", /*staged=*/false),
        remote_(remote),
        local_(local),
        device_(device) {}

  absl::Status Read(const Move& move, absl::Time) override {
    return endpoint().UseMapped(remote_.access.ucx_pool(), [&](void* base) {
      const Pool peer{.base = base, .page_bytes = remote_.page_bytes};
      return CopyParts(device_, {peer, move.sources, SourcesOf(move.runs)},
                       {local_, move.destinations, DestinationsOf(move.runs)});
    });
  }

 private:
  const RemotePool remote_;
  const Pool local_;
  kernels::Device& device_;
};

class InPlaceConnection final : public UcxConnection {
 public:
  InPlaceConnection(std::unique_ptr<UcxEndpoint> endpoint,
                    const std::string& kind, const RemotePool& remote,
                    Registration local, int64_t page_bytes)
      : UcxConnection(std::move(endpoint), kind, /*staged=*/false),
        remote_(remote),
        local_(std::move(local)),
        page_bytes_(page_bytes) {}

  absl::Status Read(const Move& move, absl::Time deadline) override {
    return endpoint().Read(remote_.access.ucx_pool(), local_,
                           PlanRuns(move, remote_.page_bytes, page_bytes_),
                           deadline);
  }

 private:
  const RemotePool remote_;
  const Registration local_;
  const int64_t page_bytes_;
};

class StagedConnection final : public UcxConnection {
 public:
  StagedConnection(std::unique_ptr<UcxEndpoint> endpoint,
                   const std::string& kind, Session& session,
                   StagingBuffers::Loan buffer, int64_t piece_bytes,
                   const Pool& pool, kernels::Device& device)
      : UcxConnection(std::move(endpoint), kind, /*staged=*/true),
        session_(session),
        buffer_(std::move(buffer)),
        piece_bytes_(piece_bytes),
        pool_(pool),
        device_(device) {}

  // Those ahead have earlier deadlines, so the wait for a turn is bounded.
  absl::Status Read(const Move& move, absl::Time deadline) override {
    const absl::MutexLock lock(&mutex_);
    // A failure leaves replies unread, which a later run would take for its
    // own.
    if (status_.ok())
      status_ = ReadPieces(PlanPieces(move, piece_bytes_), deadline);
    return status_;
  }

 private:
  // Prefill gathers each piece while the one before it travels.
  absl::Status ReadPieces(const std::vector<Move>& pieces, absl::Time deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    BATON_RETURN_IF_ERROR(session_.Send(AskFor(pieces.front(), runs_asked_++)));
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (i + 1 < pieces.size()) {
        BATON_RETURN_IF_ERROR(
            session_.Send(AskFor(pieces[i + 1], runs_asked_++)));
      }
      BATON_ASSIGN_OR_RETURN(const v1::SessionReply reply,
                             session_.Receive(deadline));
      const ByteRun all{.bytes = pieces[i].bytes()};
      BATON_RETURN_IF_ERROR(
          endpoint().Read(reply.staged(), *buffer_, {&all, 1}, deadline));
      BATON_RETURN_IF_ERROR(Scatter(buffer_->base, pieces[i], pool_, device_));
    }
    return absl::OkStatus();
  }

  Session& session_;
  const StagingBuffers::Loan buffer_;
  const int64_t piece_bytes_;
  const Pool pool_;
  kernels::Device& device_;
  absl::Mutex mutex_;
  uint64_t runs_asked_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

class UcxTransport final : public Transport {
 public:
  UcxTransport(const Pool& pool, kernels::Device& device)
      : pool_(pool),
        device_(device),
        on_gpu_(device.info().kind == kernels::DeviceKind::kCuda),
        buffers_(device, StagingBytes(pool)) {}

  absl::Status Open(const UcxOptions& options) {
    BATON_ASSIGN_OR_RETURN(context_,
                           UcxContext::Open(device_, options.loopback_only));
    if (options.always_stage || (on_gpu_ && !context_->reaches_gpus())) {
      LogWarning(
          "UCX {} cannot reach GPU memory (it lacks CUDA, or UCX_TLS leaves "
          "out cuda_copy), so pages will be staged through pinned host memory",
          ucp_get_version_string());
      return absl::OkStatus();
    }
    BATON_ASSIGN_OR_RETURN(
        registration_, context_->Register(pool_.base, pool_.bytes(), on_gpu_));
    return absl::OkStatus();
  }

  std::string name() const override { return "ucx"; }
  std::string version() const override { return ucp_get_version_string(); }

  std::vector<std::string> ucx_transports() const override {
    return context_->transports();
  }

  v1::PoolAccess Access() const override {
    v1::PoolAccess access = AccessTo(pool_, device_);
    if (registration_) *access.mutable_ucx_pool() = registration_->for_peers;
    return access;
  }

  absl::StatusOr<std::unique_ptr<Connection>> Connect(
      const RemotePool& peer, Session& session, absl::Time deadline) override {
    const v1::PoolAccess& remote = peer.access;
    BATON_ASSIGN_OR_RETURN(
        std::unique_ptr<UcxEndpoint> endpoint,
        UcxEndpoint::Open(*context_, session, peer.open, deadline));
    const std::string network = NetworkOf(*endpoint);

    if (registration_ && remote.has_ucx_pool()) {
      const auto nothing = [](void*) { return absl::OkStatus(); };
      if (on_gpu_ && remote.on_gpu() &&
          endpoint->UseMapped(remote.ucx_pool(), nothing).ok()) {
        return std::make_unique<MappedConnection>(std::move(endpoint), peer,
                                                  pool_, device_);
      }
      // Over other networks UCX would copy GPU memory a few kilobytes at a
      // time.
      if (network == "rdma" || (!on_gpu_ && !remote.on_gpu())) {
        return std::make_unique<InPlaceConnection>(std::move(endpoint), network,
                                                   peer, *registration_,
                                                   pool_.page_bytes);
      }
    }
    BATON_ASSIGN_OR_RETURN(StagingBuffers::Loan buffer,
                           buffers_.Borrow(*context_));
    return std::make_unique<StagedConnection>(
        std::move(endpoint), network, session, std::move(buffer),
        PieceBytes(pool_, peer.page_bytes), pool_, device_);
  }

  // Only a staged link asks for anything.
  absl::Status Serve(const v1::SessionRequest::Open&, PeerSession& session,
                     absl::Duration) override {
    StagingBuffers::Loan buffers[2];
    BATON_ASSIGN_OR_RETURN(const std::unique_ptr<UcxWorker> worker,
                           UcxWorker::Open(*context_));
    BATON_RETURN_IF_ERROR(AnswerReads(*worker, *context_));
    v1::SessionReply accepted;
    accepted.set_ucx_address(worker->address());
    session.Reply(accepted);

    v1::SessionRequest::Run run;
    for (uint64_t number = 0; session.Next(run); ++number) {
      StagingBuffers::Loan& buffer = buffers[number % 2];
      if (!buffer) {
        BATON_ASSIGN_OR_RETURN(buffer, buffers_.Borrow(*context_));
      }
      BATON_RETURN_IF_ERROR(
          Gather(run, number, pool_, device_, buffer->base).status());
      v1::SessionReply reply;
      *reply.mutable_staged() = buffer->for_peers;
      session.Reply(reply);
    }
    return absl::OkStatus();
  }

 private:
  const Pool pool_;
  kernels::Device& device_;
  const bool on_gpu_;
  StagingBuffers buffers_;
  std::unique_ptr<UcxContext> context_;
  // Of the pool, if UCX can reach it.
  std::optional<Registration> registration_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> OpenUcxTransport(
    const Pool& pool, kernels::Device& device, const UcxOptions& options) {
  auto transport = std::make_unique<UcxTransport>(pool, device);
  BATON_RETURN_IF_ERROR(transport->Open(options));
  return transport;
}

}  // namespace baton::kvtransfer
