// Gemma-4's assistant: a small Gemma with no keys or values of its own. Its
// layers attend to the target's, and it drafts every depth from one position.
#ifndef BATON_ENGINE_SPECULATION_ASSISTANT_H_
#define BATON_ENGINE_SPECULATION_ASSISTANT_H_

#include <memory>
#include <string>

#include "engine/speculation/drafter.h"

namespace baton {

// `file` is the whole of a drafter's config.json.
bool IsAssistant(const ConfigReader& file);
// Fails, naming the key, unless it fits `target`.
absl::StatusOr<AssistantConfig> ReadAssistantConfig(const std::string& dir,
                                                    const ConfigReader& file,
                                                    const ModelConfig& target);

// `target` outlives the result.
std::unique_ptr<Drafter> LoadAssistant(const AssistantConfig& assistant,
                                       const ModelConfig& config,
                                       const Decoder& target,
                                       ModelLoader& loader);

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_ASSISTANT_H_
