// Writes responses in the shapes of Anthropic's Messages API.
#ifndef BATON_ROUTER_HTTP_ANTHROPIC_RESPONSE_H_
#define BATON_ROUTER_HTTP_ANTHROPIC_RESPONSE_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "baton/v1/inference.pb.h"
#include "router/http/anthropic_request.h"
#include "router/http/json_writer.h"
#include "router/http/reply.h"

namespace baton::router {

// For requests with one choice.
class AnthropicWriter final : public ReplyWriter {
 public:
  AnthropicWriter(const AnthropicOptions& options, std::string model);

  Api api() const override { return Api::kAnthropic; }
  bool streams() const override { return options_.stream; }
  std::string Body(std::span<const v1::GenerateResponse> choices,
                   const v1::Usage& usage) const override;
  std::string Events(const v1::GenerateResponse& response) override;

 private:
  enum class Block : uint8_t { kNone, kThinking, kText, kToolUse };

  void WriteMessage(const v1::GenerateResponse& whole, const v1::Usage& usage,
                    JsonWriter& json) const;
  // These append events. `call` is for a block of kToolUse.
  void StartBlock(Block kind, const v1::ToolCallPart* call,
                  std::string& events);
  void AddDelta(std::string_view type, std::string_view key,
                std::string_view text, std::string& events) const;
  void AddContent(const v1::GenerateResponse& response, std::string& events);
  void StopBlock(std::string& events);

  const AnthropicOptions options_;
  const std::string model_;
  bool started_ = false;
  std::string id_;
  Block open_ = Block::kNone;
  int index_ = -1;  // Of the latest block.
};

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_ANTHROPIC_RESPONSE_H_
