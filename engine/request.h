// What goes into the engine, and what comes out.
#ifndef BATON_ENGINE_REQUEST_H_
#define BATON_ENGINE_REQUEST_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/constraint.h"
#include "common/prompt_image.h"
#include "kernels/sampling.h"

namespace baton {

inline constexpr int32_t kMaxStopTokens = 64;
inline constexpr int32_t kMaxBiases = 300;

struct Request {
  std::vector<int32_t> prompt;
  // The scheduler fills in prompt_length and the range of biases.
  kernels::SampleParams sampling;
  int32_t max_tokens = 0;
  int32_t min_tokens = 0;
  std::vector<int32_t> stop_tokens;
  std::string cache_salt;
  // HandOff::kExport: the peer has the prompt's pages before this one.
  int32_t first_exported_page = 0;
  // The prompt's last so many tokens are output that another worker made. They
  // count as such for min_tokens and the penalties.
  int32_t resumed_tokens = 0;
  std::vector<kernels::LogitBias> biases;  // No token occurs twice.
  int32_t priority = 0;                    // The lowest is admitted first.
  std::string id;                          // For reports.
  // Null if the output is free. It has seen none of the output yet.
  std::shared_ptr<Constraint> constraint;
  bool scores_prompt = false;       // See Update::prompt_scores.
  std::vector<PromptImage> images;  // In order, and apart.
  // As first_exported_page, for the window tables.
  int32_t first_exported_window_page = 0;
};

// Refuses, naming the field, whatever the kernels could not safely run.
// `max_image_tokens` is 0 for a model that takes no images.
absl::Status ValidateRequest(const Request& request, int32_t vocab_size,
                             int32_t max_context, int32_t max_image_tokens = 0);

// Where a request's prompt is computed.
enum class HandOff : uint8_t {
  kNone,    // Here, and its output too.
  kExport,  // Here, for another worker: stop after one token and keep the
            // pages.
  kImport,  // Elsewhere, unless little of it is uncached.
};

struct Token {
  int32_t id = 0;
  float logprob = 0;
  std::vector<int32_t> top_ids;
  std::vector<float> top_logprobs;
};

enum class Finish : uint8_t { kNotYet, kStop, kLength };

// The pages that an imported prompt still lacks, reserved for the caller to
// fill. They are in order of position, and those of one position in order of
// block table.
struct Reservation {
  int32_t first_page = 0;  // Of the prompt; those before it were cached.
  std::vector<int32_t> pages;
  int32_t first_window_page = 0;  // Those before it are cached, or not needed.
  // Under data-parallel attention, whose pool has them. Otherwise they are in
  // every rank's, and this is 0.
  int32_t rank = 0;
};

// Bytes [offset, offset + bytes) of some pages of an exported prompt.
struct FinishedPages {
  std::vector<int32_t> pages;
  int64_t offset = 0;
  int64_t bytes = 0;
  int32_t rank = 0;             // As in Reservation.
  std::vector<int32_t> tables;  // Each page's block table.
};

// What an imported request goes on from, besides its pages.
struct Continuation {
  Token first;  // It follows the prompt.
  int32_t cached_tokens = 0;
  std::string draft_state;
  std::vector<Token> prompt_scores;
};

// What has happened to a request since the last update.
struct Update {
  absl::Status status;    // An error ends the request.
  bool admitted = false;  // It has left the queue.
  std::vector<Token> tokens;
  Finish finish = Finish::kNotYet;
  int32_t cached_tokens = 0;  // Of the prompt; valid from the first token on.
  // With the first token, if asked for: each prompt token but the first.
  std::vector<Token> prompt_scores;

  // kExport: the prompt's pages, in a Reservation's order. Those of its last
  // chunk may come a group of layers at a time.
  std::vector<FinishedPages> finished;
  // kExport: comes with the token, if the drafter keeps a state.
  std::string draft_state;
  // kImport: the request now waits for these to be filled.
  std::optional<Reservation> reservation;
};

}  // namespace baton

#endif  // BATON_ENGINE_REQUEST_H_
