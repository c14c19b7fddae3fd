// One-sided reads from one peer, as blocking calls with deadlines.
#ifndef BATON_KVTRANSFER_UCX_ENDPOINT_H_
#define BATON_KVTRANSFER_UCX_ENDPOINT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kvtransfer/transfer_plan.h"
#include "kvtransfer/ucx/context.h"

namespace baton::kvtransfer {

// Thread-safe; it does all its work on the context's progress thread.
class UcxEndpoint {
 public:
  // Does not wait for the peer: the first Read does.
  static absl::StatusOr<std::unique_ptr<UcxEndpoint>> Open(
      UcxContext& context, const std::string& address);
  ~UcxEndpoint();

  // The transports that UCX chose for it, such as "tcp" or "rc_mlx5".
  std::vector<std::string> Transports();

  // Where `remote` can be read directly for the endpoint's life, or null.
  void* Map(const v1::UcxMemory& remote);

  // Whatever it returns, none of the runs lands afterwards. Passing the
  // deadline closes the endpoint for good.
  absl::Status Read(const v1::UcxMemory& remote,
                    const UcxContext::Registration& local,
                    std::span<const ByteRun> runs, absl::Time deadline);

 private:
  struct Reads;

  explicit UcxEndpoint(UcxContext& context) : context_(context) {}

  // These, and the members below, are the progress thread's.
  absl::StatusOr<ucp_rkey_h> KeyTo(const v1::UcxMemory& remote);
  absl::Status Start(const v1::UcxMemory& remote,
                     const UcxContext::Registration& local,
                     std::span<const ByteRun> runs, Reads& reads);
  void Close();

  UcxContext& context_;
  ucp_ep_h handle_ = nullptr;
  ucs_status_t failure_ = UCS_OK;
  std::map<std::string, ucp_rkey_h> keys_;  // By their packed form.
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_ENDPOINT_H_
