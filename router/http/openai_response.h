// Writes responses in OpenAI's shapes.
#ifndef BATON_ROUTER_HTTP_OPENAI_RESPONSE_H_
#define BATON_ROUTER_HTTP_OPENAI_RESPONSE_H_

#include <bitset>
#include <cstdint>
#include <span>
#include <string>

#include "baton/v1/inference.pb.h"
#include "router/http/json_writer.h"
#include "router/http/openai_request.h"
#include "router/http/reply.h"
#include "router/request.h"

namespace baton::router {

class OpenAiWriter final : public ReplyWriter {
 public:
  // `echo` goes before the text of each choice.
  OpenAiWriter(const OpenAiOptions& options, std::string model, int64_t created,
               std::string echo = "");

  Api api() const override { return Api::kOpenAi; }
  bool streams() const override { return options_.stream; }
  std::string Body(std::span<const v1::GenerateResponse> choices,
                   const v1::Usage& usage) const override;
  std::string Events(const v1::GenerateResponse& response) override;

 private:
  bool chat() const { return options_.route == OpenAiRoute::kChat; }
  // The start of the reply's object, up to the key of its choices.
  std::string Head(const std::string& id) const;
  void WriteChoices(std::span<const v1::GenerateResponse> choices,
                    JsonWriter& json) const;
  void WriteChoice(const v1::GenerateResponse& response,
                   JsonWriter& json) const;
  void WriteMessage(const v1::GenerateResponse& response,
                    JsonWriter& json) const;

  const OpenAiOptions options_;
  const std::string model_;
  const int64_t created_;
  const std::string echo_;
  std::string event_head_;
  std::bitset<kMaxChoices> started_;
};

std::string ModelBody(const v1::ListModelsResponse::Model& model,
                      int64_t created);
std::string ModelListBody(const v1::ListModelsResponse& models,
                          int64_t created);

}  // namespace baton::router

#endif  // BATON_ROUTER_HTTP_OPENAI_RESPONSE_H_
