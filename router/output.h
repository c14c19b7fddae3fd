// Turns a decode worker's events into what the client is sent.
#ifndef BATON_ROUTER_OUTPUT_H_
#define BATON_ROUTER_OUTPUT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "baton/v1/inference.pb.h"
#include "baton/v1/worker.pb.h"
#include "router/served_model.h"
#include "text/detokenizer.h"
#include "text/reply_parser.h"
#include "text/stop_strings.h"
#include "text/tokenizer.h"

namespace baton::router {

// One per choice, used by one thread at a time. It goes token by token, so
// what it produces does not depend on how tokens are grouped into events.
class OutputBuilder {
 public:
  // `model` must outlive this. Without a tokenizer there is no text. `reply`
  // comes from its EncodePrompt, and so does `written`, the prompt before room
  // was made for images; empty stands for the whole prompt.
  OutputBuilder(const v1::GenerateRequest& request,
                const v1::TokenRequest& token_request, const ServedModel& model,
                const text::ReplyOptions& reply,
                std::span<const int32_t> written = {});

  // Adds to `response`. Once that sets its finish_reason, this must not be
  // called again. A stop string or a tool call can set it before the worker
  // does.
  void Append(const v1::DecodeEvent& event, v1::GenerateResponse& response);

 private:
  void AppendPrompt(const v1::DecodeEvent& event,
                    v1::GenerateResponse& response);
  void AppendToken(const v1::SampledToken& token,
                   v1::GenerateResponse& response);
  void AppendText(const std::string& piece, v1::GenerateResponse& response);
  void AppendParsed(const text::ReplyDelta& delta,
                    v1::GenerateResponse& response);
  void Finish(v1::FinishReason reason, v1::GenerateResponse& response);
  bool ended() const { return stop_strings_.match() || parser_.done(); }
  void Describe(const v1::SampledToken& token, v1::TokenLogprobs& entry) const;
  void Describe(int32_t id, float logprob, v1::TokenLogprob& entry) const;

  const text::Tokenizer* tokenizer_;
  std::optional<text::Detokenizer> detokenizer_;
  // Stop strings are sought in the whole output, before it is parsed.
  std::vector<std::string> stop_texts_;
  text::StopMatcher stop_strings_;
  text::ReplyParser parser_;
  size_t id_hash_;
  std::vector<int32_t> stop_tokens_;
  int32_t min_tokens_;
  bool with_logprobs_;
  bool wants_output_;
  // Until the prompt's logprobs have been given, if they are asked for.
  std::optional<int32_t> first_prompt_token_;
  // By position: whether the client wrote it, and not the tokenizer or an
  // image.
  std::vector<bool> is_text_;
  int32_t characters_ = 0;
  int calls_begun_ = 0;
  v1::Usage usage_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_OUTPUT_H_
