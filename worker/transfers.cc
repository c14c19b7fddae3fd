#include "worker/transfers.h"

#include <string>
#include <utility>

#include "common/status.h"
#include "engine/cache/planes.h"
#include "kvtransfer/nccl/transport.h"
#include "kvtransfer/ucx/transport.h"

namespace baton {
namespace {

kvtransfer::CacheContents ContentsOf(const LoadedModel& model) {
  const Plan& plan = model.plan();
  kvtransfer::CacheContents contents{
      .fields = plan.config.Arithmetic(),
      .page_size = plan.layout.page_size,
      .ranks = plan.shard.parallelism.ranks,
      .data_parallel = plan.shard.parallelism.data_parallel};
  contents.fields.emplace_back("dtype", NameOf(plan.dtype));
  contents.fields.emplace_back("kv_dtype",
                               NameOf(plan.quantization, plan.dtype));
  contents.fields.emplace_back("page_size",
                               std::to_string(plan.layout.page_size));
  contents.fields.emplace_back("weights", model.weights_fingerprint());
  for (auto& field : plan.draft.Arithmetic())
    contents.fields.push_back(std::move(field));
  if (!model.draft_fingerprint().empty()) {
    contents.fields.emplace_back("draft.weights", model.draft_fingerprint());
  }
  for (const BoundRegion& bound : model.regions()) {
    contents.regions.push_back(
        {.name = bound.region->Name(),
         .format = bound.region->Format(),
         .in_first_page = bound.data,
         .page_stride = bound.page_stride_bytes,
         .bytes = bound.region->BytesPerPage(plan.layout.page_size),
         .table = bound.table,
         .heads = bound.region->whole_heads,
         .planes = PlanesOf(*bound.region),
         .context_ranks = bound.region->context_ranks});
  }
  return contents;
}

}  // namespace

absl::StatusOr<std::unique_ptr<kvtransfer::TransferService>> StartTransfers(
    const LoadedModel& model, kernels::Device& device, group::Group* group,
    const WorkerOptions& options, uint64_t incarnation) {
  const kvtransfer::Pool pool{model.pool(), model.plan().pool_pages,
                              model.plan().layout.page_bytes};
  BATON_ASSIGN_OR_RETURN(
      std::unique_ptr<kvtransfer::Transport> transport,
      options.transport == "nccl"
          ? kvtransfer::OpenNcclTransport(pool, device)
          : kvtransfer::OpenUcxTransport(
                pool, device, {.loopback_only = options.on_loopback()}));
  return kvtransfer::TransferService::Create(
      ContentsOf(model), pool, device, std::move(transport),
      {.incarnation = incarnation,
       .timeout = absl::FromChrono(options.transfer_timeout()),
       .required_link = options.required_link,
       .group = group});
}

}  // namespace baton
