// A request's state inside the scheduler.
#ifndef BATON_ENGINE_SEQUENCE_H_
#define BATON_ENGINE_SEQUENCE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/prefix_key.h"
#include "engine/cache/reserve.h"
#include "engine/mailbox.h"
#include "engine/request.h"
#include "engine/sequence_pages.h"

namespace baton {

// Only the scheduler touches one, apart from its mailbox.
struct Sequence {
  enum class State : uint8_t {
    kWaiting,    // In the queue, holding nothing.
    kImporting,  // Holds a seat and pages, which its owner is filling.
    kRunning,
    kHolding,  // Exported: keeps its pages for the peer to pull.
    kDone,     // Keeps its pages only while a step in flight uses them.
  };

  // `request` is valid. Hashes the prompt, so call it outside any lock.
  Sequence(Request request, HandOff hand_off, int32_t page_size);

  int32_t prompt_length() const { return prompt_length_; }
  // Counting one token for each step in flight that samples.
  int32_t planned_length() const {
    return static_cast<int32_t>(tokens.size()) + samples_in_flight;
  }
  int32_t planned_outputs() const { return planned_length() - prompt_length(); }

  // How many of its leading positions a cache may stand in for. The others have
  // to be run, for their logits.
  int32_t ReusablePositions() const;
  // Whether it has yet to report its prompt's scores.
  bool scoring() const {
    return request.scores_prompt && std::ssize(tokens) == prompt_length_;
  }

  // Positions [begin, end) of `tokens` as the device has them: an image's hold
  // `image_fill_token`.
  std::vector<int32_t> DeviceTokens(int32_t begin, int32_t end,
                                    int32_t image_fill_token) const;
  // Those that have a position in [begin, end).
  std::span<const PromptImage> ImagesIn(int32_t begin, int32_t end) const;

  // For its next step: the request's own, and bans for min_tokens.
  std::vector<kernels::LogitBias> Biases() const;
  // A token has one bias in a step, so no step may cross from banning a biased
  // token to allowing it.
  bool MayDraft() const;

  Request request;  // Its prompt has moved to `tokens`.
  HandOff hand_off;
  State state = State::kWaiting;
  Mailbox mailbox;

  std::vector<int32_t> tokens;           // Prompt and output.
  std::vector<PrefixKey> keys;           // Of the full pages of `tokens`.
  std::optional<int32_t> cached_tokens;  // As of its first admission.
  std::vector<Token> prompt_scores;      // So far, while it is scoring.
  absl::Status mask_failure;  // After one of its drafts. The step loop's own.
  int32_t constrained_length = 0;  // What its constraint has been told of.

  SequencePages pages;
  int32_t seat = -1;
  // Exported so far: whole pages up to this index, and the leading bytes of all
  // the rest.
  int32_t pages_announced = 0;
  int64_t bytes_announced = 0;

  // The drafter's state from an import, until its first step takes it.
  std::string draft_state;

  SlotReserve slots;
  int32_t steps_in_flight = 0;
  int32_t samples_in_flight = 0;
  int32_t uncached_on_arrival = 0;  // Of the prompt's tokens.

 private:
  bool IsBanned(int32_t token) const;

  const int32_t prompt_length_;  // Resumed tokens included.
};

}  // namespace baton

#endif  // BATON_ENGINE_SEQUENCE_H_
