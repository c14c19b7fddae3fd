// One-sided reads from one peer, as blocking calls with deadlines.
#ifndef BATON_KVTRANSFER_UCX_ENDPOINT_H_
#define BATON_KVTRANSFER_UCX_ENDPOINT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kvtransfer/transfer_plan.h"
#include "kvtransfer/ucx/asked_reads.h"
#include "kvtransfer/ucx/context.h"
#include "kvtransfer/ucx/worker.h"

namespace baton::kvtransfer {

class Session;

// Thread-safe; it does all its work on the progress thread of its own worker.
class UcxEndpoint {
 public:
  // Opens `session`, and connects to the worker that the peer makes for us.
  // `context` and `session` outlive the result.
  static absl::StatusOr<std::unique_ptr<UcxEndpoint>> Open(
      UcxContext& context, Session& session,
      const v1::SessionRequest::Open& open, absl::Time deadline);
  ~UcxEndpoint();

  // The transports that UCX chose for it, such as "tcp" or "rc_mlx5".
  std::vector<std::string> Transports();

  // Calls `use` with the address at which UCX has mapped `remote`, or fails if
  // it cannot map it. The address is good for that call only.
  absl::Status UseMapped(const v1::UcxMemory& remote,
                         const std::function<absl::Status(void*)>& use);

  // Whatever it returns, none of the runs lands afterwards. Passing the
  // deadline, or the session's end, closes the endpoint for good.
  absl::Status Read(const v1::UcxMemory& remote,
                    const UcxContext::Registration& local,
                    std::span<const ByteRun> runs, absl::Time deadline);

 private:
  struct Reads;

  UcxEndpoint(std::unique_ptr<UcxWorker> worker, const Session& session)
      : worker_(std::move(worker)), session_(session) {}

  // These, and the members below, are the progress thread's.
  absl::StatusOr<ucp_rkey_h> KeyTo(const v1::UcxMemory& remote);
  absl::Status Start(const v1::UcxMemory& remote,
                     const UcxContext::Registration& local,
                     std::span<const ByteRun> runs, Reads& reads);
  void Close(const absl::Status& cause);

  const std::unique_ptr<UcxWorker> worker_;
  const Session& session_;
  ucp_ep_h handle_ = nullptr;
  absl::Status failure_;
  std::set<Reads*> reading_;
  std::optional<AskedReads> asked_;         // Set if TCP is all that there is.
  std::map<std::string, ucp_rkey_h> keys_;  // By their packed form.
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_ENDPOINT_H_
