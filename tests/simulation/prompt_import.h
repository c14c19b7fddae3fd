// decode_worker/prompt_import.cc in simulated time.
#ifndef BATON_TESTS_SIMULATION_PROMPT_IMPORT_H_
#define BATON_TESTS_SIMULATION_PROMPT_IMPORT_H_

#include <memory>
#include <optional>
#include <string_view>

#include "kvtransfer/arrivals.h"
#include "tests/simulation/link.h"

namespace baton::simulation {

// Destroying it ends the call to prefill.
class PromptImport {
 public:
  // `parent` is the router's call, whose cancellation ends this one. It and
  // `ticket` outlive this. `wake` is called when Advance may have more to do.
  PromptImport(Worker& worker, std::shared_ptr<Link> link, const Stream& parent,
               const v1::DecodeRequest& request, const Reservation& reservation,
               Ticket& ticket, Action wake);

  // True once it is over: the import is finished or abandoned, unless the
  // parent was cancelled, and nothing writes to the reservation any more.
  bool Advance();

 private:
  // False if the import has failed.
  bool Confirm(const absl::Status& pulled);
  void FallBack(std::string_view cause);

  Worker& worker_;
  Context& context_;
  const std::shared_ptr<Link> link_;
  const Stream& parent_;
  Ticket& ticket_;
  const Action wake_;
  kvtransfer::Arrivals arrivals_;
  Stream stream_;
  Watchdog silence_;
  v1::PrefillNotice notice_;  // The one being pulled.
  std::optional<Pull> pull_;
  Time last_renewal_;
  bool released_ = false;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_PROMPT_IMPORT_H_
