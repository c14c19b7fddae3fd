// Decode's half of one hand-off: one call to Prefill.Compute.
#ifndef BATON_DECODE_WORKER_PROMPT_IMPORT_H_
#define BATON_DECODE_WORKER_PROMPT_IMPORT_H_

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "baton/v1/transfer.grpc.pb.h"
#include "common/watchdog.h"
#include "decode_worker/counters.h"
#include "decode_worker/prefill_links.h"
#include "engine/request.h"
#include "kvtransfer/arrivals.h"

namespace baton {

// For one thread. Destroying it ends the call, and so unpins prefill's pages.
class PromptImport {
 public:
  struct Settings {
    int32_t vocab_size = 0;
    size_t draft_state_bytes = 0;
    std::chrono::milliseconds timeout;  // For prefill's silence.
  };

  // Cancelling `parent` ends the call. The references outlive this.
  PromptImport(PrefillLinks::Pointer link, const grpc::ServerContext& parent,
               const Reservation& reservation, const Settings& settings,
               DecodeCounters& counters);
  ~PromptImport();

  // Has prefill compute the prompt, and pulls what each notice announces.
  // Returns the last notice once every page is verified. Whatever it returns,
  // nothing writes to the reservation afterwards.
  absl::StatusOr<v1::PrefillNotice> Receive(const v1::TokenRequest& request,
                                            uint64_t incarnation);

  // After success: lets prefill unpin the pages. The destructor then gives it
  // a moment to hear of that.
  void Release();

  // After failure.
  int32_t whole_pages() const { return arrivals_.whole_pages(); }
  Fallback cause() const { return cause_; }

 private:
  void Start(const v1::TokenRequest& request, uint64_t incarnation);
  absl::Status Pull(const v1::PrefillNotice& notice);
  v1::PrefillControl Progress();
  absl::Status WhyItEnded();

  const PrefillLinks::Pointer link_;
  const grpc::ServerContext& parent_;
  const int32_t first_page_;
  const int32_t first_window_page_;
  const int32_t owner_;
  const Settings settings_;
  DecodeCounters& counters_;
  kvtransfer::Arrivals arrivals_;

  const std::unique_ptr<grpc::ClientContext> context_;
  Watchdog silence_;  // Before the stream: opening that can block too.
  const std::unique_ptr<
      grpc::ClientReaderWriter<v1::PrefillControl, v1::PrefillNotice>>
      stream_;
  int64_t bytes_unreported_ = 0;
  bool released_ = false;
  bool finished_ = false;
  Fallback cause_ = Fallback::kPrefill;
};

}  // namespace baton

#endif  // BATON_DECODE_WORKER_PROMPT_IMPORT_H_
