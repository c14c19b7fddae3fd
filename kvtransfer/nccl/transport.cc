#include "kvtransfer/nccl/transport.h"

#include <deque>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "kvtransfer/nccl/communicator.h"
#include "kvtransfer/session.h"
#include "kvtransfer/staging.h"
#include "kvtransfer/transfer_plan.h"

namespace baton::kvtransfer {
namespace {

// The one thread that posts a device's runs, with the buffer that they use.
// Each caller waits for its own run, so callers bound the queue.
class Poster {
 public:
  using Task = std::function<absl::Status(void* buffer)>;

  Poster(kernels::Device& device, kernels::Buffer buffer)
      : buffer_(std::move(buffer)), thread_([this, &device] {
          device.BindThread();
          while (std::optional<Queued> task = Next()) (*task)(buffer_.get());
        }) {}

  ~Poster() {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }

  // Those ahead have deadlines, so the wait is bounded.
  absl::Status Run(Task task) {
    Queued queued(std::move(task));
    std::future<absl::Status> result = queued.get_future();
    {
      const absl::MutexLock lock(&mutex_);
      queue_.push_back(std::move(queued));
    }
    return result.get();
  }

 private:
  using Queued = std::packaged_task<absl::Status(void*)>;

  std::optional<Queued> Next() {
    const auto has_news = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return stopping_ || !queue_.empty();
    };
    const absl::MutexLock lock(&mutex_, absl::Condition(&has_news));
    if (queue_.empty()) return std::nullopt;
    Queued task = std::move(queue_.front());
    queue_.pop_front();
    return task;
  }

  const kernels::Buffer buffer_;
  absl::Mutex mutex_;
  std::deque<Queued> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

absl::Status CheckDeadline(absl::Time deadline) {
  if (absl::Now() < deadline) return absl::OkStatus();
  return DeadlineExceeded("NCCL did not finish within --transfer-timeout");
}

Communicator::Patience Until(absl::Time deadline, const Session& session) {
  return [deadline, &session] {
    BATON_RETURN_IF_ERROR(session.status());
    return CheckDeadline(deadline);
  };
}

Communicator::Patience Until(absl::Time deadline, const PeerSession& session) {
  return [deadline, &session] {
    return session.ended() ? Cancelled("the decode worker has gone")
                           : CheckDeadline(deadline);
  };
}

class NcclConnection final : public Connection {
 public:
  NcclConnection(std::unique_ptr<Communicator> communicator, Session& session,
                 Poster& poster, int64_t piece_bytes, const Pool& pool,
                 kernels::Device& device)
      : communicator_(std::move(communicator)),
        session_(session),
        poster_(poster),
        piece_bytes_(piece_bytes),
        pool_(pool),
        device_(device) {}

  ~NcclConnection() override { device_.BindThread(); }

  v1::LinkPath path() const override {
    v1::LinkPath path;
    path.set_kind("nccl");
    return path;
  }

  // A piece at a time, so that other links get their turns.
  absl::Status Read(const Move& move, absl::Time deadline) override {
    // Time spent behind another link's stalled run must not break this one.
    const absl::Duration timeout = deadline - absl::Now();
    for (const Move& piece : PlanPieces(move, piece_bytes_)) {
      BATON_RETURN_IF_ERROR(poster_.Run([&](void* buffer) {
        const absl::Status status =
            Receive(piece, buffer, Until(absl::Now() + timeout, session_));
        if (!status.ok())
          communicator_.reset();  // Before the buffer is reused.
        return status;
      }));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Receive(const Move& piece, void* buffer,
                       const Communicator::Patience& patience) {
    if (!communicator_) return Unavailable("the NCCL communicator was aborted");
    BATON_RETURN_IF_ERROR(patience());
    BATON_RETURN_IF_ERROR(communicator_->Post(buffer, piece.bytes()));
    BATON_RETURN_IF_ERROR(session_.Send(AskFor(piece, runs_asked_++)));
    BATON_RETURN_IF_ERROR(communicator_->Finish(patience));
    return Scatter(buffer, piece, pool_, device_);
  }

  // These two are the poster's.
  std::unique_ptr<Communicator> communicator_;
  uint64_t runs_asked_ = 0;

  Session& session_;
  Poster& poster_;
  const int64_t piece_bytes_;
  const Pool pool_;
  kernels::Device& device_;
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(const Pool& pool, kernels::Device& device,
                kernels::Buffer buffer, std::string version)
      : pool_(pool),
        device_(device),
        version_(std::move(version)),
        poster_(device, std::move(buffer)) {}

  std::string name() const override { return "nccl"; }
  std::string version() const override { return version_; }

  v1::PoolAccess Access() const override { return AccessTo(pool_, device_); }

  // Joining takes a while and posts nothing, so it does not occupy the poster.
  absl::StatusOr<std::unique_ptr<Connection>> Connect(
      const RemotePool& peer, Session& session, absl::Time deadline) override {
    device_.BindThread();
    v1::SessionRequest::Open open = peer.open;
    BATON_ASSIGN_OR_RETURN(*open.mutable_nccl_id(), Communicator::NewId());
    BATON_RETURN_IF_ERROR(session.Open(open, deadline).status());
    BATON_ASSIGN_OR_RETURN(
        std::unique_ptr<Communicator> communicator,
        Communicator::Join(open.nccl_id(), Communicator::Side::kReceiver,
                           Until(deadline, session)));
    return std::make_unique<NcclConnection>(
        std::move(communicator), session, poster_,
        PieceBytes(pool_, peer.page_bytes), pool_, device_);
  }

  absl::Status Serve(const v1::SessionRequest::Open& open, PeerSession& session,
                     absl::Duration timeout) override {
    session.Reply({});
    device_.BindThread();
    BATON_ASSIGN_OR_RETURN(
        std::unique_ptr<Communicator> communicator,
        Communicator::Join(open.nccl_id(), Communicator::Side::kSender,
                           Until(absl::Now() + timeout, session)));
    v1::SessionRequest::Run run;
    for (uint64_t number = 0; session.Next(run); ++number) {
      BATON_RETURN_IF_ERROR(poster_.Run([&](void* buffer) -> absl::Status {
        BATON_ASSIGN_OR_RETURN(const int64_t bytes,
                               Gather(run, number, pool_, device_, buffer));
        absl::Status status = communicator->Post(buffer, bytes);
        if (status.ok())
          status = communicator->Finish(Until(absl::Now() + timeout, session));
        if (!status.ok()) communicator.reset();  // Before the buffer is reused.
        return status;
      }));
    }
    return absl::OkStatus();
  }

 private:
  const Pool pool_;
  kernels::Device& device_;
  const std::string version_;
  Poster poster_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> OpenNcclTransport(
    const Pool& pool, kernels::Device& device) {
  if (device.info().kind != kernels::DeviceKind::kCuda) {
    return InvalidArgument(
        "--transport nccl needs a GPU; the CPU uses --transport ucx");
  }
  BATON_ASSIGN_OR_RETURN(std::string version, NcclVersion());
  kernels::Buffer buffer = device.Allocate(StagingBytes(pool));
  if (!buffer)
    return ResourceExhausted("no GPU memory is left for NCCL's staging buffer");
  return std::make_unique<NcclTransport>(pool, device, std::move(buffer),
                                         std::move(version));
}

}  // namespace baton::kvtransfer
