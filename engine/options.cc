#include "engine/options.h"

#include "kernels/collective_ops.h"
#include "kernels/speculation_ops.h"

namespace baton {
namespace {

struct NumberFlag {
  const char* name;
  int EngineOptions::* field;
  int min;
  int max;
  const char* help;
};

constexpr NumberFlag kNumberFlags[] = {
    {"--page-size", &EngineOptions::page_size, 16, 4096,
     "Tokens in a cache page; a multiple of 16"},
    {"--kv-pages", &EngineOptions::kv_pages, 1, 1 << 26,
     "Pages in each worker's pool [sized from memory]"},
    {"--chunk-tokens", &EngineOptions::chunk_tokens, 1, 1 << 16,
     "Most prompt tokens in one step [4096 on a GPU, 256 on the CPU]"},
    {"--max-context", &EngineOptions::max_context, 2, 1 << 24,
     "Most tokens in a request, prompt and output together [the model's]"},
    {"--max-waiting", &EngineOptions::max_waiting, 1, 1 << 16,
     "Requests that may wait in a worker's queue; more are refused"},
    {"--max-running", &EngineOptions::max_running, 1, 4096,
     "Most requests that a worker runs at once; the rest wait"},
    {"--threads", &EngineOptions::threads, 1, 1024,
     "Threads of each worker's CPU back end [all cores]"},
};

}  // namespace

void AddEngineFlags(Flags& flags, EngineOptions& options) {
  flags.AddChoice("--device", options.device, {"auto", "cpu", "cuda"},
                  "Where to compute; auto prefers a GPU");
  flags.AddChoice("--dtype", options.dtype, {"auto", "float32", "bfloat16"},
                  "For arithmetic and cache; auto is bfloat16 on a GPU and "
                  "float32 on the CPU");
  flags.AddChoice("--kv-dtype", options.kv_dtype, {"auto", "fp8", "nvfp4"},
                  "How the cache holds its values; auto is --dtype");
  flags.AddChoice("--quantize", options.quantize, {"none", "fp8"},
                  "Converts an unquantised checkpoint's layers as they load");
  flags.Add("--image-cache-mib", options.image_cache_mib, 0, 1 << 20,
            "Device memory for encoded images, so that a repeated one is not "
            "encoded again; the largest image always fits");
  flags.Add("--host-cache-mib", options.host_cache_mib, 0, 1 << 22,
            "Host memory in which each worker, or each rank of one, keeps the "
            "prefix pages that its pool evicts; 0 is none");
  flags.Add(
      "--draft", options.draft,
      "Speculative decoding: none, mtp, ngram, or an EAGLE-3 checkpoint's "
      "folder (for baton up, also its Hugging Face id)");
  flags.Add("--draft-tokens", options.draft_tokens, 0, kernels::kMaxDrafts,
            "Most drafts for a request in a step [3]");
  flags.AddChoice(
      "--draft-budget", options.draft_budget, {"dynamic", "fixed"},
      "dynamic verifies only the drafts that pay; fixed verifies them all");
  for (const NumberFlag& flag : kNumberFlags) {
    flags.Add(flag.name, options.*flag.field, flag.min, flag.max, flag.help);
  }
}

std::vector<std::string> EngineArguments(const EngineOptions& options) {
  std::vector<std::string> arguments = {
      "--device",       options.device,      "--dtype", options.dtype,
      "--kv-dtype",     options.kv_dtype,    "--draft", options.draft,
      "--draft-budget", options.draft_budget};
  const EngineOptions defaults;
  if (options.quantize != defaults.quantize) {
    arguments.insert(arguments.end(), {"--quantize", options.quantize});
  }
  if (options.image_cache_mib != defaults.image_cache_mib) {
    arguments.emplace_back("--image-cache-mib");
    arguments.push_back(std::to_string(options.image_cache_mib));
  }
  if (options.host_cache_mib > 0) {
    arguments.emplace_back("--host-cache-mib");
    arguments.push_back(std::to_string(options.host_cache_mib));
  }
  if (options.draft_tokens >= 0) {
    arguments.emplace_back("--draft-tokens");
    arguments.push_back(std::to_string(options.draft_tokens));
  }
  for (const NumberFlag& flag : kNumberFlags) {
    if (options.*flag.field == 0) continue;
    arguments.emplace_back(flag.name);
    arguments.push_back(std::to_string(options.*flag.field));
  }
  return arguments;
}

void AddParallelFlags(Flags& flags, Parallelism& parallelism, bool decodes) {
  flags.Add("--tp", parallelism.ranks, 1, kernels::kMaxRanks,
            "Ranks that share the model, one for each GPU");
  flags.AddSwitch("--dp-attention", parallelism.data_parallel,
                  "Gives each rank its own requests, and shares only the "
                  "experts; for models with latent attention");
  if (!decodes) return;
  flags.Add("--cp", parallelism.context_ranks, 1, kernels::kMaxRanks,
            "Ranks that split a request's cache instead of copying it");
}

std::vector<std::string> ParallelArguments(const Parallelism& parallelism) {
  std::vector<std::string> arguments;
  if (parallelism.ranks > 1) {
    arguments = {"--tp", std::to_string(parallelism.ranks)};
  }
  if (parallelism.data_parallel) arguments.emplace_back("--dp-attention");
  if (parallelism.context_ranks > 1) {
    arguments.emplace_back("--cp");
    arguments.push_back(std::to_string(parallelism.context_ranks));
  }
  return arguments;
}

Parallelism GroupSizes::Prefill() const {
  return {.ranks = prefill_tp,
          .data_parallel = dp_attention == "prefill" || dp_attention == "both"};
}

Parallelism GroupSizes::Decode() const {
  return {.ranks = decode_tp,
          .data_parallel = dp_attention == "decode" || dp_attention == "both",
          .context_ranks = decode_cp};
}

void AddGroupSizeFlags(Flags& flags, GroupSizes& sizes) {
  flags.Add("--prefill-tp", sizes.prefill_tp, 1, kernels::kMaxRanks,
            "Ranks of each prefill worker, one for each GPU");
  flags.Add("--decode-tp", sizes.decode_tp, 1, kernels::kMaxRanks,
            "Ranks of each decode worker, one for each GPU");
  flags.Add("--decode-cp", sizes.decode_cp, 1, kernels::kMaxRanks,
            "Decode ranks that split a request's cache instead of copying it");
  flags.AddChoice("--dp-attention", sizes.dp_attention,
                  {"none", "prefill", "decode", "both"},
                  "The workers whose ranks each have their own requests, and "
                  "share only the experts; for models with latent attention");
}

}  // namespace baton
