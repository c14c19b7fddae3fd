// What --draft and its companions mean for a model, from configs alone.
#ifndef BATON_ENGINE_SPECULATION_DRAFT_CONFIG_H_
#define BATON_ENGINE_SPECULATION_DRAFT_CONFIG_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/cache/layout.h"
#include "engine/model/config.h"
#include "engine/options.h"

namespace baton {

enum class DraftKind : uint8_t { kNone, kNgram, kMtp, kEagle3, kAssistant };

std::string_view NameOf(DraftKind kind);

struct Eagle3Config {
  std::string dir;
  ModelConfig layer;  // Of its one decoder layer.
  // The sliding window that it was trained with, or 0. It is not applied, which
  // can only lower acceptance, and only in longer contexts.
  int32_t window = 0;
  int32_t vocab_size = 0;            // The tokens that its head scores.
  std::array<int32_t, 3> taps = {};  // The target layers whose inputs it reads.
  bool norm_before_residual = false;
  bool norm_before_fc = false;  // One norm of all three taps.
  bool fc_norm = false;         // A norm for each tap.
  bool norm_output = false;     // The next draft's state is after the norm.
};

// Gemma-4's assistant model.
struct AssistantConfig {
  std::string dir;
  ModelConfig model;     // Each kv_source is a layer of the target's.
  int32_t clusters = 0;  // Of tokens, or 0 if its head scores them all.
  int32_t chosen_clusters = 0;
};

struct DraftConfig {
  DraftKind kind = DraftKind::kNone;
  int32_t tokens = 0;  // The most drafts for a request in a step.
  bool dynamic = true;
  Eagle3Config eagle3;
  AssistantConfig assistant;

  // Its own checkpoint's folder, or empty.
  const std::string& dir() const {
    return kind == DraftKind::kAssistant ? assistant.dir : eagle3.dir;
  }
  // That checkpoint's layers, or null.
  const ModelConfig* OwnModel() const {
    if (kind == DraftKind::kEagle3) return &eagle3.layer;
    return kind == DraftKind::kAssistant ? &assistant.model : nullptr;
  }
  // Whether it needs the target's state of the last cached position.
  bool HasState() const {
    return kind != DraftKind::kNone && kind != DraftKind::kNgram;
  }

  // Its layer in the cache, if it has one. The result points into this or
  // `target`.
  DraftLayer LayerIn(const ModelConfig& target) const;

  // What two workers must agree on to share draft layers and states. Empty
  // without any.
  NamedValues Arithmetic() const;
};

// Whether --draft names a checkpoint rather than a method.
bool IsDraftCheckpoint(std::string_view draft);

// Fails, naming the flag or key, unless the drafter fits `target`.
absl::StatusOr<DraftConfig> ReadDraftConfig(const EngineOptions& options,
                                            const ModelConfig& target);

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_DRAFT_CONFIG_H_
