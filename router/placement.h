// Chooses the workers for a request. Pure: no clock, no lock, no RPC.
#ifndef BATON_ROUTER_PLACEMENT_H_
#define BATON_ROUTER_PLACEMENT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/prefix_key.h"

namespace baton::router {

// What placement knows of one worker. Workers are named by their index.
struct Candidate {
  bool is_prefill = false;
  bool usable = false;
  int load = 0;  // Requests in flight.
  int max_context = 0;
  // Decode only: the prefill workers that it can pull from, and how many tokens
  // a second each link moves.
  absl::flat_hash_map<int, double> links;
  // Decode only: first attempts at a link that are under way.
  int linking = 0;

  int64_t backlog = 0;  // Prompt tokens that it has yet to compute.
  double tokens_per_second = 10000;  // Of prompts; a guess until it reports.
  int64_t free_tokens = INT64_MAX;   // That its unpinned pages could hold.
  int max_running = INT32_MAX;
  int max_load = INT32_MAX;  // With its queue full.
  int local_prefill_tokens = 0;
  std::string weights;
  std::string config;  // Empty if it does not say.
  std::string numerics;
  uint32_t protocol_version = 1;
  int max_image_tokens = 0;
  double restored_tokens_per_second = 100000;  // From its host memory.
};

// Seconds that a prompt would wait there, before its own work is counted.
double Delay(const Candidate& worker);

// The full pages of a prompt.
struct PromptPages {
  int page_size = 0;
  std::vector<PrefixId> ids;
};

// Null if `page_size` is 0.
std::shared_ptr<const PromptPages> PagesOf(
    std::string_view salt, std::span<const int32_t> prompt, int page_size,
    std::span<const PromptImage> images = {});

// The newest part of the protocol that a request uses. An older worker would
// ignore it.
struct Feature {
  uint32_t protocol_version = 1;
  std::string_view name;  // For people.
  int image_tokens = 0;   // Of its largest image.
};

Feature NewestFeature(bool grammar, bool prompt_logprobs,
                      std::span<const PromptImage> images = {});

bool Supports(const Candidate& worker, const Feature& feature);

struct Demand {
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 1;  // The least that the context must have room for.
  std::vector<int> tried;     // Decode workers that have turned it away.
  std::shared_ptr<const PromptPages> pages;  // May be null.
  // Once it has output: of the worker that began it. It then needs those
  // weights, that config if both are known, and room for all of its tokens, and
  // prefers those numerics.
  std::optional<std::string> weights;
  std::string config;
  std::string numerics;
  // It asked for whatever the context allows, so room for one token will do.
  bool open_ended = false;
  Feature feature;  // Both of its workers must have it.
};

// A worker to consider, and how much of the prompt it holds.
struct Option {
  int worker = 0;
  int64_t cached_tokens = 0;
  int64_t host_tokens = 0;  // Those of them that it must first restore.
};

struct Placement {
  int decode = 0;
  std::optional<int> prefill;
  // There are prefill workers, but none that this request can use.
  bool prefill_unavailable = false;
  // Whether a worker that was not among the options might suit it better in
  // some way other than time.
  bool compromise = false;
  bool overloaded = false;  // The decode worker's queue is full.
  double seconds = 0;       // Predicted, to the first token.

  // The worker that is expected to compute the prompt, and how many tokens.
  int computer = 0;
  int64_t uncached_tokens = 0;
  int64_t new_tokens = 0;  // That the decode worker's pool lacks.
  std::shared_ptr<const PromptPages> pages;
};

// Among `options`, the usable and linked pair with the earliest predicted first
// token. Ties go to a decode worker that need not prefill by itself, and then
// to the first. One that is too small for the request, is full, or still waits
// for its first link, is a last resort. Empty if no untried one is usable.
std::optional<Placement> Place(std::span<const Candidate> workers,
                               std::span<const Option> options,
                               const Demand& demand);

}  // namespace baton::router

#endif  // BATON_ROUTER_PLACEMENT_H_
