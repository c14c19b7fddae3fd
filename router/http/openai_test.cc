#include <limits>
#include <string>

#include "router/field_error.h"
#include "router/http/openai_request.h"
#include "router/http/openai_response.h"
#include "router/test_support.h"

namespace baton::router {
namespace {

using testing::HasSubstr;

absl::StatusOr<OpenAiRequest> Completion(const std::string& fields) {
  return ParseOpenAiRequest(OpenAiRoute::kCompletions, "{" + fields + "}",
                            /*takes_effort=*/false);
}

TEST(ParseOpenAiRequest, ReadsEveryCompletionField) {
  const auto request = Completion(R"(
      "model": "m", "prompt": [[1, 2.0]], "max_tokens": 5, "min_tokens": 2,
      "temperature": 0, "top_k": -1, "top_p": 0.5, "min_p": 0.25, "seed": -1,
      "repetition_penalty": 1.5, "presence_penalty": 1, "frequency_penalty": -1,
      "stop": ["a", "b"], "stop_token_ids": [7], "ignore_eos": true,
      "logprobs": 0, "cache_salt": "s", "return_token_ids": true, "other": {},
      "stream": true, "stream_options": {"include_usage": true})");
  ExpectProto(request.value().generate, R"(
      model: "m" token_ids { ids: [1, 2] } max_tokens: 5 min_tokens: 2
      temperature: 0 top_k: -1 top_p: 0.5 min_p: 0.25 seed: 18446744073709551615
      repetition_penalty: 1.5 presence_penalty: 1 frequency_penalty: -1
      stop: ["a", "b"] stop_token_ids: 7 ignore_eos: true logprobs: 0
      cache_salt: "s" return_prompt_token_ids: true)");
  const OpenAiOptions& reply = request->reply;
  EXPECT_TRUE(reply.stream && reply.include_usage && reply.logprobs &&
              reply.token_ids);
}

TEST(ParseOpenAiRequest, NullIsAbsent) {
  ExpectProto(Completion(R"("prompt": ["a"], "seed": null, "max_tokens": null,
                            "logprobs": null, "stream_options": null)")
                  .value()
                  .generate,
              "text: 'a' max_tokens: 16");
}

TEST(ParseOpenAiRequest, ReadsAChat) {
  const auto request = ParseOpenAiRequest(OpenAiRoute::kChat, R"({
      "messages": [{"role": "user", "name": "n", "content": [
                       {"type": "text", "text": "a"},
                       {"type": "text", "text": "b"}]},
                   {"role": "assistant", "content": null, "tool_calls": []}],
      "max_completion_tokens": 3, "max_tokens": 9, "stop": "x",
      "logprobs": true, "top_logprobs": 2,
      "chat_template_kwargs": {"z": 1, "a": false}})",
                                          /*takes_effort=*/false);
  ExpectProto(request.value().generate, R"(
      chat { messages { role: "user" name: "n" content: "a\nb" }
             messages { role: "assistant" }
             template_kwargs_json: '{"z":1,"a":false}'
             separate_reasoning: true }
      max_tokens: 3 stop: "x" logprobs: 2)");
}

TEST(ParseOpenAiRequest, BoundsTheKeysOfAnObject) {
  // Punctuation within a string does not count.
  std::string fields = R"("prompt": "\":{", "a": {"b": 1})";
  for (int i = 2; i < 1024; ++i) fields += fmt::format(R"(, "{}": 0)", i);
  EXPECT_TRUE(Completion(fields).ok());
  ExpectInvalid(Completion(fields + R"(, "z": 0)").status(), "1024 keys");
}

std::string CompletionBody(const v1::GenerateResponse& response) {
  return OpenAiWriter({.logprobs = true}, "m", 0).Body({&response, 1}, {});
}

TEST(OpenAiWriter, GivesEachAlternativeANameOfItsOwn) {
  EXPECT_THAT(CompletionBody(Proto<v1::GenerateResponse>(R"(logprobs {
                  chosen { id: 1 text: "a" logprob: -9 }
                  top { id: 2 text: "\347\214" logprob: -1 }
                  top { id: 3 text: "\377" logprob: -2 }
                  top { id: 4 text: "a" logprob: -3 }
                  top { id: 5 text: "b" logprob: -4 }
                  top { id: 6 text: "b" logprob: -5 }
                  top { id: 7 logprob: -6 } })")),
              HasSubstr(R"([{"bytes:\\xe7\\x8c":-1.0,"bytes:\\xff":-2.0,)"
                        R"("token_id:4":-3.0,"b":-4.0,"token_id:6":-5.0,)"
                        R"("token_id:7":-6.0,"a":-9.0}])"));
}

TEST(OpenAiWriter, PrintsLogprobsExactly) {
  v1::GenerateResponse response;
  for (const float value : {-0.1F, -std::numeric_limits<float>::infinity()}) {
    response.add_logprobs()->mutable_chosen()->set_logprob(value);
  }
  EXPECT_THAT(CompletionBody(response),
              HasSubstr(R"("token_logprobs":[-0.10000000149011612,-9999.0])"));
}

TEST(JsonWriter, EscapesWhatItMust) {
  std::string text;
  JsonWriter(text).String(std::string("a\"\\/\n\r\t\x1f\0猫\xE7\x8C", 14));
  EXPECT_EQ(text, R"("a\"\\/\n\r\t\u001f\u0000猫)"
                  "\uFFFD\"");
}

TEST(ErrorResponse, MapsCodesAndSurvivesBrokenUtf8) {
  const auto respond = [](const absl::Status& error) {
    return ErrorResponse(Api::kOpenAi, error);
  };
  EXPECT_EQ(respond(Unauthenticated("no key")).status, 401);
  EXPECT_EQ(respond(absl::PermissionDeniedError("no")).status, 403);
  EXPECT_EQ(respond(DataLoss("checksum")).status, 500);
  EXPECT_EQ(respond(DeadlineExceeded("late")).status, 504);
  const HttpResponse full =
      respond(WithPayload(ResourceExhausted("full"), kRetryAfterPayload, "3"));
  EXPECT_EQ(full.status, 429);
  EXPECT_THAT(full.headers,
              testing::ElementsAre(testing::Pair("Retry-After", "3")));
  const HttpResponse response = respond(Unavailable("a\xFF"));
  EXPECT_EQ(response.status, 503);
  EXPECT_EQ(response.body,
            "{\"error\":{\"message\":\"a\uFFFD\",\"type\":\"server_error\","
            "\"param\":null,\"code\":null}}");
}

}  // namespace
}  // namespace baton::router
