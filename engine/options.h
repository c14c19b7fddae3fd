// The settings that `baton up`, `baton plan` and both workers share.
#ifndef BATON_ENGINE_OPTIONS_H_
#define BATON_ENGINE_OPTIONS_H_

#include <string>
#include <vector>

#include "common/flags.h"
#include "engine/model/shard.h"

namespace baton {

// A zero means "choose for me".
struct EngineOptions {
  std::string device = "auto";
  std::string dtype = "auto";
  std::string kv_dtype = "auto";
  std::string quantize = "none";
  int image_cache_mib = 256;
  int host_cache_mib = 0;  // Here a zero means "none".
  int page_size = 16;
  int kv_pages = 0;
  int chunk_tokens = 0;
  int max_context = 0;
  int max_running = 256;
  int max_waiting = 1024;
  int threads = 0;

  std::string draft = "none";  // Or "mtp", "ngram", or an EAGLE-3 folder.
  int draft_tokens = -1;  // Here it is a negative that means "choose for me".
  std::string draft_budget = "dynamic";

  // The two kinds of worker may differ in this, so it has flags of its own.
  Parallelism parallelism;
};

// Adds one flag for each other field: --device, --dtype, --page-size and so on.
void AddEngineFlags(Flags& flags, EngineOptions& options);

// The arguments that give a worker these options.
std::vector<std::string> EngineArguments(const EngineOptions& options);

// A worker's --tp and --dp-attention, and --cp if it `decodes`.
void AddParallelFlags(Flags& flags, Parallelism& parallelism, bool decodes);
// Empty for one rank.
std::vector<std::string> ParallelArguments(const Parallelism& parallelism);

// The same for both kinds of worker, as `baton up` and `baton plan` take it.
struct GroupSizes {
  int prefill_tp = 1;
  int decode_tp = 1;
  int decode_cp = 1;
  std::string dp_attention = "none";  // Or "prefill", "decode" or "both".

  Parallelism Prefill() const;
  Parallelism Decode() const;
};

void AddGroupSizeFlags(Flags& flags, GroupSizes& sizes);

}  // namespace baton

#endif  // BATON_ENGINE_OPTIONS_H_
