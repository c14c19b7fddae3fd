#include "router/request.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <string>

#include "router/field_error.h"
#include "router/images/sources.h"

namespace baton::router {
namespace {

// Beyond these, scaled logits come near the limits of a float.
constexpr float kMaxTemperature = 100;
constexpr float kMinRepetitionPenalty = 0.01F;
constexpr float kMaxRepetitionPenalty = 100;
// A lower temperature is taken as greedy, for the same reason.
constexpr float kMinTemperature = 1e-5F;
constexpr float kMaxBias = 100;

absl::Status CheckRange(std::string_view field, float value, float min,
                        float max) {
  if (value >= min && value <= max) return absl::OkStatus();  // Not for NaN.
  return BadField(field, "must be between {} and {}, not {}", min, max, value);
}

absl::Status CheckAtLeast(std::string_view field, int value, int min) {
  if (value >= min) return absl::OkStatus();
  return BadField(field, "must be at least {}, not {}", min, value);
}

absl::Status ValidateMessage(const v1::ChatMessage& message, int index) {
  const auto field = [index](std::string_view name) {
    return fmt::format("messages[{}].{}", index, name);
  };
  const std::string& role = message.role();
  if (role != "system" && role != "developer" && role != "user" &&
      role != "assistant" && role != "tool") {
    return BadField(
        field("role"),
        "must be system, developer, user, assistant or tool, not '{}'",
        Excerpt(role));
  }
  if (role != "assistant" &&
      (!message.tool_calls().empty() || !message.reasoning().empty())) {
    return BadField(
        field(message.reasoning().empty() ? "tool_calls" : "reasoning"),
        "is only for the role assistant");
  }
  if (!message.parts().empty() && !message.content().empty()) {
    return BadField(field("parts"), "cannot be sent with content");
  }
  if (role != "user" && role != "tool" && HasImage(message)) {
    return BadField(field("content"),
                    "has an image, which is only for the roles user and tool");
  }
  if (message.tool_call_id().empty() == (role == "tool")) {
    return BadField(field("tool_call_id"), "is {} for the role tool",
                    role == "tool" ? "required" : "only");
  }
  for (int i = 0; i < message.tool_calls_size(); ++i) {
    if (message.tool_calls(i).name().empty()) {
      return BadField(field(fmt::format("tool_calls[{}]", i)), "needs a name");
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateTools(const v1::Chat& chat) {
  if (!v1::Chat::ToolUse_IsValid(chat.tool_use())) {
    return BadField("tool_use", "has the unknown value {}",
                    static_cast<int>(chat.tool_use()));
  }
  if (chat.tools_json_size() > kMaxTools) {
    return BadField("tools", "has {} tools; the limit is {}",
                    chat.tools_json_size(), kMaxTools);
  }
  size_t bytes = 0;
  for (const std::string& tool : chat.tools_json()) bytes += tool.size();
  if (bytes > kMaxToolBytes) {
    return BadField("tools", "has {} bytes of JSON; the limit is {}", bytes,
                    kMaxToolBytes);
  }
  return absl::OkStatus();
}

absl::Status ValidateLogitBias(const v1::GenerateRequest& request) {
  if (request.logit_bias_size() > kMaxBiasedTokens) {
    return BadField("logit_bias", "has {} tokens; the limit is {}",
                    request.logit_bias_size(), kMaxBiasedTokens);
  }
  for (const auto& [id, bias] : request.logit_bias()) {
    BATON_RETURN_IF_ERROR(CheckRange("logit_bias", bias, -kMaxBias, kMaxBias));
  }
  return absl::OkStatus();
}

// An unset field reads as 0, which passes unless it is guarded here.
absl::Status ValidateSampling(const v1::GenerateRequest& request) {
  BATON_RETURN_IF_ERROR(
      CheckRange("temperature", request.temperature(), 0, kMaxTemperature));
  BATON_RETURN_IF_ERROR(CheckAtLeast("top_k", request.top_k(), -1));
  BATON_RETURN_IF_ERROR(CheckRange("top_p", request.top_p(), 0, 1));
  BATON_RETURN_IF_ERROR(CheckRange("min_p", request.min_p(), 0, 1));
  if (request.has_repetition_penalty()) {
    BATON_RETURN_IF_ERROR(
        CheckRange("repetition_penalty", request.repetition_penalty(),
                   kMinRepetitionPenalty, kMaxRepetitionPenalty));
  }
  BATON_RETURN_IF_ERROR(
      CheckRange("presence_penalty", request.presence_penalty(), -2, 2));
  BATON_RETURN_IF_ERROR(
      CheckRange("frequency_penalty", request.frequency_penalty(), -2, 2));
  if (request.logprobs() < 0 || request.logprobs() > kMaxTopLogprobs) {
    return BadField("logprobs", "must be between 0 and {}, not {}",
                    kMaxTopLogprobs, request.logprobs());
  }
  if (request.prompt_logprobs() && !request.has_logprobs()) {
    return BadField("prompt_logprobs", "needs logprobs to be set");
  }
  if (request.n() < 0 || request.n() > kMaxChoices) {
    return BadField("n", "must be between 1 and {}, not {}", kMaxChoices,
                    request.n());
  }
  return ValidateLogitBias(request);
}

absl::Status ValidateStopping(const v1::GenerateRequest& request) {
  if (request.has_max_tokens()) {
    BATON_RETURN_IF_ERROR(CheckAtLeast("max_tokens", request.max_tokens(),
                                       request.prompt_logprobs() ? 0 : 1));
    if (request.min_tokens() > request.max_tokens()) {
      return BadField("min_tokens", "is {}, more than max_tokens ({})",
                      request.min_tokens(), request.max_tokens());
    }
  }
  BATON_RETURN_IF_ERROR(CheckAtLeast("min_tokens", request.min_tokens(), 0));
  if (const double seconds = request.timeout_seconds();
      std::isnan(seconds) || seconds < 0 || seconds > kMaxTimeoutSeconds) {
    return BadField("timeout_seconds", "must be between 0 and {}, not {}",
                    kMaxTimeoutSeconds, seconds);
  }
  if (request.stop_size() > kMaxStopStrings) {
    return BadField("stop", "has {} strings; the limit is {}",
                    request.stop_size(), kMaxStopStrings);
  }
  for (const std::string& stop : request.stop()) {
    if (stop.size() > kMaxStopBytes) {
      return BadField("stop", "has a string of {} bytes; the limit is {}",
                      stop.size(), kMaxStopBytes);
    }
  }
  return absl::OkStatus();
}

bool InVocabulary(int32_t id, const v1::ModelInfo& model) {
  return id >= 0 && id < model.vocab_size();
}

absl::Status CheckTokens(std::string_view field, std::span<const int32_t> ids,
                         const v1::ModelInfo& model) {
  for (const int32_t id : ids) {
    if (!InVocabulary(id, model)) {
      return BadField(field,
                      "has the token id {}, outside the vocabulary (0 to {})",
                      id, model.vocab_size() - 1);
    }
  }
  return absl::OkStatus();
}

// How many tokens a worker may generate: one, even if the client wants none.
absl::StatusOr<int32_t> OutputBudget(const v1::GenerateRequest& request,
                                     int64_t prompt_tokens,
                                     const v1::ModelInfo& model) {
  const int64_t room = model.max_context() - prompt_tokens;
  const bool bounded = request.has_max_tokens();
  const int32_t needed =
      std::max(1, bounded ? request.max_tokens() : request.min_tokens());
  if (needed <= room) return bounded ? needed : static_cast<int32_t>(room);

  const std::string limit = fmt::format(
      "the maximum context length of {} tokens{}", model.max_context(),
      model.max_context_set_by_pool()
          ? ", which is all that the KV pool holds (raise --kv-pages)"
          : "");
  const absl::Status status =
      room < 1
          ? BadField(PromptField(request),
                     "is too long: its {} tokens leave no room for output "
                     "within {}",
                     prompt_tokens, limit)
          : BadField(bounded ? "max_tokens" : "min_tokens",
                     "is too large: {} prompt tokens and {} output tokens make "
                     "{}, more than {}",
                     prompt_tokens, needed, prompt_tokens + needed, limit);
  return WithPayload(status, kReasonPayload, "context_length_exceeded");
}

absl::StatusOr<std::set<int32_t>> StopTokens(
    const v1::GenerateRequest& request, const v1::ModelInfo& model,
    std::optional<int32_t> tokenizer_eos) {
  const std::span<const int32_t> asked(request.stop_token_ids().data(),
                                       request.stop_token_ids_size());
  BATON_RETURN_IF_ERROR(CheckTokens("stop_token_ids", asked, model));
  std::set<int32_t> ids(asked.begin(), asked.end());
  if (!request.ignore_eos()) {
    ids.insert(model.eos_token_ids().begin(), model.eos_token_ids().end());
    if (tokenizer_eos) ids.insert(*tokenizer_eos);
    // Such an id is never sampled, and is not the client's fault.
    std::erase_if(ids, [&](int32_t id) { return !InVocabulary(id, model); });
  }
  if (ids.size() > kMaxStopTokens) {
    return BadField("stop_token_ids",
                    "has {} ids, counting the model's own; the limit is {}",
                    ids.size(), kMaxStopTokens);
  }
  return ids;
}

v1::Sampling FillSampling(const v1::GenerateRequest& request,
                          const v1::ModelInfo& model, uint64_t fallback_seed) {
  v1::Sampling sampling = model.default_sampling();
  if (request.has_temperature()) {
    sampling.set_temperature(request.temperature());
  }
  if (request.has_top_k()) sampling.set_top_k(std::max(0, request.top_k()));
  if (request.has_top_p()) sampling.set_top_p(request.top_p());
  if (request.has_min_p()) sampling.set_min_p(request.min_p());
  if (request.has_repetition_penalty()) {
    sampling.set_repetition_penalty(request.repetition_penalty());
  }
  sampling.set_presence_penalty(request.presence_penalty());
  sampling.set_frequency_penalty(request.frequency_penalty());
  sampling.set_seed(request.has_seed() ? request.seed() : fallback_seed);

  if (sampling.top_k() >= model.vocab_size()) sampling.set_top_k(0);
  // A nucleus of no probability at all keeps just the likeliest token.
  if (sampling.top_p() < std::numeric_limits<float>::min()) {
    sampling.set_top_p(1);
    sampling.set_temperature(0);
  }
  if (sampling.temperature() < kMinTemperature) sampling.set_temperature(0);
  return sampling;
}

}  // namespace

std::string_view PromptField(const v1::GenerateRequest& request) {
  return request.has_chat() ? "messages" : "prompt";
}

absl::Status CheckModelName(std::string_view requested,
                            std::string_view served) {
  if (requested.empty() || requested == served) return absl::OkStatus();
  const absl::Status status =
      NotFound("model '{}' does not exist; this server has '{}'",
               Excerpt(requested), served);
  return WithPayload(WithPayload(status, kFieldPayload, "model"),
                     kReasonPayload, "model_not_found");
}

absl::Status ValidatePrompt(const v1::GenerateRequest& request) {
  size_t bytes = request.ByteSizeLong();
  for (const ImageSource& image : ImagesOf(request)) {
    bytes -= image.content.size();
  }
  if (bytes > kMaxRequestBytes) {
    return InvalidArgument("the request has {} bytes; the limit is {}", bytes,
                           kMaxRequestBytes);
  }
  if (request.has_chat() && !request.images().empty()) {
    return BadField("images",
                    "is only for a plain prompt: put them in the messages");
  }
  const v1::Chat& chat = request.chat();
  for (int i = 0; i < chat.messages_size(); ++i) {
    BATON_RETURN_IF_ERROR(ValidateMessage(chat.messages(i), i));
  }
  if (request.has_chat() && chat.messages().empty()) {
    return BadField("messages", "must not be empty");
  }
  if (chat.continue_final_message() &&
      chat.messages().rbegin()->role() != "assistant") {
    return BadField("continue_final_message",
                    "needs the last message to be the assistant's");
  }
  return ValidateTools(chat);
}

absl::Status ValidateRequest(const v1::GenerateRequest& request) {
  BATON_RETURN_IF_ERROR(ValidatePrompt(request));
  if (request.text().empty() && request.token_ids().ids().empty() &&
      !request.has_chat()) {
    return BadField("prompt", "must not be empty");
  }
  if (request.cache_salt().size() > kMaxCacheSaltBytes) {
    return BadField("cache_salt", "has {} bytes; the limit is {}",
                    request.cache_salt().size(), kMaxCacheSaltBytes);
  }
  BATON_RETURN_IF_ERROR(ValidateSampling(request));
  return ValidateStopping(request);
}

absl::StatusOr<v1::TokenRequest> MakeTokenRequest(
    const v1::GenerateRequest& request, std::span<const int32_t> prompt,
    const v1::ModelInfo& model, std::optional<int32_t> tokenizer_eos,
    uint64_t fallback_seed, std::span<const PromptImage> images) {
  int32_t text_begin = 0;
  for (const PromptImage& image : images) {
    BATON_RETURN_IF_ERROR(
        CheckTokens(PromptField(request),
                    prompt.first(image.begin).subspan(text_begin), model));
    text_begin = image.end;
  }
  BATON_RETURN_IF_ERROR(
      CheckTokens(PromptField(request), prompt.subspan(text_begin), model));
  BATON_ASSIGN_OR_RETURN(const int32_t max_tokens,
                         OutputBudget(request, std::ssize(prompt), model));
  BATON_ASSIGN_OR_RETURN(const std::set<int32_t> stop_tokens,
                         StopTokens(request, model, tokenizer_eos));
  for (const auto& [id, bias] : request.logit_bias()) {
    BATON_RETURN_IF_ERROR(CheckTokens("logit_bias", {&id, 1}, model));
  }
  if (const int64_t count = std::ssize(prompt) * (1 + request.logprobs()) *
                            std::max(1, request.n());
      request.prompt_logprobs() && count > kMaxPromptLogprobs) {
    return BadField("logprobs",
                    "would give {} values for the prompt; the limit is {}",
                    count, kMaxPromptLogprobs);
  }
  v1::TokenRequest result;
  result.set_prompt_logprobs(request.prompt_logprobs());
  result.mutable_prompt()->Add(prompt.begin(), prompt.end());
  *result.mutable_sampling() = FillSampling(request, model, fallback_seed);
  result.set_max_tokens(max_tokens);
  result.set_min_tokens(request.min_tokens());
  result.mutable_stop_token_ids()->Add(stop_tokens.begin(), stop_tokens.end());
  result.set_top_logprobs(std::min(request.logprobs(), model.vocab_size()));
  result.set_cache_salt(request.cache_salt());
  *result.mutable_logit_bias() = request.logit_bias();
  result.set_priority(request.priority());
  return result;
}

}  // namespace baton::router
