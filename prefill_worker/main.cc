#include "common/flags.h"
#include "common/signals.h"
#include "prefill_worker/prefill_service.h"
#include "worker/worker.h"

int main(int argc, char** argv) {
  baton::BlockStopSignals();
  baton::WorkerOptions options;
  baton::Flags flags("baton-prefill", "Computes prompts for decode workers.");
  baton::AddWorkerFlags(flags, options);
  baton::AddParallelFlags(flags, options.engine.parallelism, /*decodes=*/false);
  if (const auto exit_code = flags.Parse(argc, argv)) return *exit_code;

  baton::Worker worker(baton::v1::WORKER_ROLE_PREFILL, options);
  baton::PrefillService service(worker);
  return worker.Run(service);
}
