#include <fmt/core.h>

#include <limits>
#include <string_view>

#include "common/flags.h"
#include "common/signals.h"
#include "decode_worker/decode_service.h"
#include "kernels/device.h"
#include "worker/worker.h"

int main(int argc, char** argv) {
  baton::BlockStopSignals();
  // For `baton up`, which links no CUDA.
  if (argc == 2 && std::string_view(argv[1]) == "--count-gpus") {
    fmt::print("{}\n", baton::kernels::CountCudaDevices());
    return 0;
  }

  baton::WorkerOptions options;
  baton::Flags flags("baton-decode",
                     "Generates tokens for routers. With --count-gpus alone, "
                     "prints the number of usable GPUs.");
  baton::AddWorkerFlags(flags, options);
  baton::AddParallelFlags(flags, options.engine.parallelism, /*decodes=*/true);
  flags.Add("--local-prefill-tokens", options.local_prefill_tokens, 0,
            std::numeric_limits<int>::max(),
            "Compute a prompt here if fewer of its tokens than this are "
            "uncached [128 on one GPU, else 0]");
  flags.AddChoice(
      "--require-link", options.required_link, {"cuda_ipc", "rdma"},
      "Refuse a prefill worker that can be reached only more slowly");
  if (const auto exit_code = flags.Parse(argc, argv)) return *exit_code;

  baton::Worker worker(baton::v1::WORKER_ROLE_DECODE, options);
  baton::DecodeService service(worker);
  return worker.Run(service);
}
