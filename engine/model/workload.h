// What a model's config asks of a device.
#ifndef BATON_ENGINE_MODEL_WORKLOAD_H_
#define BATON_ENGINE_MODEL_WORKLOAD_H_

#include <string>

#include "engine/cache/layout.h"
#include "engine/model/config.h"
#include "kernels/device.h"
#include "kernels/expert_ops.h"
#include "kernels/indexer_ops.h"
#include "kernels/latent_ops.h"

namespace baton {

// Adds the shapes that `config`'s layers run on a rank.
void AddToWorkload(const ModelConfig& config, const Shard& shard,
                   kernels::Workload& workload);

// Why `ops` cannot run the experts, latent attention or indexers that `config`
// has, on `layout`'s regions of `owner`; or empty.
std::string UnsupportedLayers(const ModelConfig& config, const Shard& shard,
                              const CacheLayout& layout, RegionOwner owner,
                              kernels::Ops& ops);

kernels::ExpertShape ExpertShapeOf(const ModelConfig& config,
                                   kernels::DType dtype);
kernels::Routing RoutingOf(const ModelConfig& config);  // Without its bias.
kernels::LatentShape LatentShapeOf(const ModelConfig& config,
                                   const LatentConfig& latent,
                                   const Shard& shard);
kernels::IndexerShape IndexerShapeOf(
    const ModelConfig& config, kernels::DType dtype,
    kernels::Quantization quantization = kernels::Quantization::kNone);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_WORKLOAD_H_
