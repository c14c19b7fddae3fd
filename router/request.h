// Checks a client's request, and turns it into a worker's.
#ifndef BATON_ROUTER_REQUEST_H_
#define BATON_ROUTER_REQUEST_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"
#include "common/prompt_image.h"

namespace baton::router {

inline constexpr size_t kMaxRequestBytes = 16 << 20;  // Without its images.
inline constexpr size_t kMaxRequestBytesWithImages = 64 << 20;
inline constexpr int kMaxStopStrings = 64;
inline constexpr size_t kMaxStopBytes = 1024;
inline constexpr size_t kMaxCacheSaltBytes = 1024;
inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxTools = 512;
inline constexpr size_t kMaxToolBytes = 1 << 20;  // Of all of them together.
// Over all tokens, alternatives and choices. They must fit in one message.
inline constexpr int kMaxPromptLogprobs = 1 << 20;
inline constexpr int kMaxTimeoutSeconds = 7 * 24 * 60 * 60;
// These three are the workers' limits, from types.proto.
inline constexpr int kMaxBiasedTokens = 300;
inline constexpr int kMaxStopTokens = 64;
inline constexpr int kMaxTopLogprobs = 20;

// What errors call the request's prompt: "prompt" or "messages".
std::string_view PromptField(const v1::GenerateRequest& request);

// NotFound unless `requested` is empty or the served name.
absl::Status CheckModelName(std::string_view requested,
                            std::string_view served);

// The part of ValidateRequest that concerns the prompt. An empty text passes.
absl::Status ValidatePrompt(const v1::GenerateRequest& request);

// The checks that need neither a tokenizer nor a worker.
absl::Status ValidateRequest(const v1::GenerateRequest& request);

// Checks a valid request against the worker's model and fills in the defaults.
// `fallback_seed` is used if the request has no seed. Leaves `id` unset, and
// takes from `images` only which positions need not be in the vocabulary.
absl::StatusOr<v1::TokenRequest> MakeTokenRequest(
    const v1::GenerateRequest& request, std::span<const int32_t> prompt,
    const v1::ModelInfo& model, std::optional<int32_t> tokenizer_eos,
    uint64_t fallback_seed, std::span<const PromptImage> images = {});

}  // namespace baton::router

#endif  // BATON_ROUTER_REQUEST_H_
