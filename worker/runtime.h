// Everything that a worker has once it has loaded.
#ifndef BATON_WORKER_RUNTIME_H_
#define BATON_WORKER_RUNTIME_H_

#include <memory>

#include "absl/status/statusor.h"
#include "baton/v1/types.pb.h"
#include "engine/engine.h"
#include "engine/loaded_model.h"
#include "kernels/device.h"
#include "kvtransfer/service.h"
#include "text/grammar/compiler.h"
#include "worker/membership.h"
#include "worker/options.h"

namespace baton {

// Each member uses those above it. Only rank 0 has `grammars` and `engine`.
struct Runtime {
  // Errors name the file, tensor or flag.
  static absl::StatusOr<std::unique_ptr<Runtime>> Load(
      v1::WorkerRole role, const WorkerOptions& options,
      const Membership& member);

  // Rank 0's, once it has served, stops the other ranks.
  ~Runtime();

  // Fails if the group has ended, the device has failed, or the weights have
  // changed. Any thread may call it.
  absl::Status Check() const;

  // May take long, if the request has a grammar that is new here.
  absl::StatusOr<Request> RequestOf(const v1::TokenRequest& message) const;

  Membership member;
  std::unique_ptr<kernels::Device> device;
  std::unique_ptr<LoadedModel> model;
  v1::ModelInfo info;
  std::unique_ptr<text::GrammarCompiler> grammars;
  std::unique_ptr<kvtransfer::TransferService> transfer;
  std::unique_ptr<Engine> engine;
  int local_prefill_tokens = 0;
};

}  // namespace baton

#endif  // BATON_WORKER_RUNTIME_H_
