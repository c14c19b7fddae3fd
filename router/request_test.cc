#include "router/request.h"

#include <string>
#include <utility>
#include <vector>

#include "router/test_support.h"

namespace baton::router {
namespace {

using testing::ElementsAre;

class RequestTest : public testing::Test {
 protected:
  absl::StatusOr<v1::TokenRequest> Make(const std::string& fields) const {
    const auto request = Proto<v1::GenerateRequest>("text: 'x' " + fields);
    BATON_RETURN_IF_ERROR(ValidateRequest(request));
    return MakeTokenRequest(request, prompt_, model_, /*tokenizer_eos=*/7,
                            /*fallback_seed=*/99);
  }

  std::vector<int32_t> prompt_ = {1, 2, 3};
  v1::ModelInfo model_ = Proto<v1::ModelInfo>(R"(
      vocab_size: 100 max_context: 20 eos_token_ids: [9, 7, 500]
      default_sampling { temperature: 0.6 top_k: 20 top_p: 0.95 min_p: 0.1
                         repetition_penalty: 1.1 })");
};

TEST_F(RequestTest, FillsDefaultsFromTheModel) {
  ExpectProto(Make("").value(), R"(
      prompt: [1, 2, 3] max_tokens: 17 stop_token_ids: [7, 9]
      sampling { temperature: 0.6 top_k: 20 top_p: 0.95 min_p: 0.1
                 repetition_penalty: 1.1 seed: 99 })");
}

TEST_F(RequestTest, GivenValuesWinEvenIfZero) {
  ExpectProto(Make(R"(temperature: 0 top_k: -1 top_p: 1 min_p: 0 seed: 0
                      repetition_penalty: 1 presence_penalty: -2 logprobs: 4
                      frequency_penalty: 2 max_tokens: 17 min_tokens: 17
                      cache_salt: 's' ignore_eos: true)")
                  .value(),
              R"(prompt: [1, 2, 3] max_tokens: 17 min_tokens: 17 top_logprobs: 4
                 cache_salt: 's'
                 sampling { top_p: 1 repetition_penalty: 1 presence_penalty: -2
                            frequency_penalty: 2 })");
}

TEST_F(RequestTest, PassesOnBiasAndPriority) {
  const v1::TokenRequest request =
      Make("logit_bias { key: 99 value: -100 } priority: -3").value();
  EXPECT_EQ(request.logit_bias().at(99), -100);
  EXPECT_EQ(request.priority(), -3);
}

TEST(ValidatePrompt, KeepsEachFieldToItsRole) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"messages { role: 'tool' }", "tool_call_id is required"},
      {"messages { role: 'user' tool_call_id: 'a' }", "tool_call_id is only"},
      {"messages { role: 'user' reasoning: 'a' }", "reasoning is only"},
      {"messages { role: 'user' tool_calls {} }", "tool_calls is only"},
      {"messages { role: 'assistant' tool_calls {} }", "[0] needs a name"},
      {"messages { role: 'user' } tool_use: 7", "tool_use has"},
      {"messages { role: 'user' } continue_final_message: true",
       "continue_final_message needs"}};
  for (const auto& [chat, message] : cases) {
    ExpectInvalid(
        ValidatePrompt(Proto<v1::GenerateRequest>("chat {" + chat + "}")),
        message);
  }
}

TEST_F(RequestTest, ExtremeSamplingBecomesItsLimit) {
  EXPECT_EQ(Make("temperature: 1e-30")->sampling().temperature(), 0);
  EXPECT_EQ(Make("top_p: 0")->sampling().temperature(), 0);
  EXPECT_EQ(Make("top_p: 0")->sampling().top_p(), 1);
  EXPECT_EQ(Make("top_k: 2000000000")->sampling().top_k(), 0);
}

TEST_F(RequestTest, MergesStopTokens) {
  EXPECT_THAT(Make("stop_token_ids: [9, 4, 4]")->stop_token_ids(),
              ElementsAre(4, 7, 9));
  EXPECT_THAT(Make("stop_token_ids: 9 ignore_eos: true")->stop_token_ids(),
              ElementsAre(9));
  model_.clear_eos_token_ids();
  EXPECT_THAT(Make("")->stop_token_ids(), ElementsAre(7));
}

TEST_F(RequestTest, NamesTheBadField) {
  std::string many_strings;
  std::string many_ids;
  std::string many_biases;
  for (int i = 0; i <= 300; ++i) {
    many_biases += fmt::format("logit_bias {{ key: {} value: 1 }} ", i);
  }
  for (int i = 0; i <= 64; ++i) {
    many_strings += "stop: 'a' ";
    many_ids += fmt::format("stop_token_ids: {} ", i);
  }
  const std::string long_text(1025, 'a');
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"temperature: nan", "temperature must be"},
      {"temperature: inf", "temperature must be"},
      {"temperature: -0.1", "temperature must be"},
      {"top_k: -2", "top_k must be"},
      {"top_p: 1.5", "top_p must be"},
      {"min_p: nan", "min_p must be"},
      {"repetition_penalty: 0", "repetition_penalty must be"},
      {"presence_penalty: 2.5", "presence_penalty must be"},
      {"frequency_penalty: -inf", "frequency_penalty must be"},
      {"logprobs: 21", "logprobs must be"},
      {"logprobs: -1", "logprobs must be"},
      {"n: -1", "n must be"},
      {"n: 129", "n must be"},
      {"logit_bias { key: 1 value: 101 }", "logit_bias must be"},
      {"logit_bias { key: 1 value: nan }", "logit_bias must be"},
      {"logit_bias { key: 100 value: 1 }", "logit_bias has the token id 100"},
      {many_biases, "logit_bias has 301 tokens"},
      {"timeout_seconds: -1", "timeout_seconds must be"},
      {"timeout_seconds: nan", "timeout_seconds must be"},
      {"timeout_seconds: inf", "timeout_seconds must be"},
      {"max_tokens: 0", "max_tokens must be"},
      {"min_tokens: -1", "min_tokens must be"},
      {"min_tokens: 5 max_tokens: 4", "min_tokens is 5"},
      {"min_tokens: 18", "min_tokens is too large"},
      {"stop_token_ids: 100", "stop_token_ids has the token id 100"},
      {many_ids, "stop_token_ids has 65 ids"},
      {many_strings, "stop has 65 strings"},
      {"stop: '" + long_text + "'", "stop has a string of 1025 bytes"},
      {"cache_salt: '" + long_text + "'", "cache_salt has 1025 bytes"}};
  for (const auto& [fields, message] : cases) {
    ExpectInvalid(Make(fields).status(), message);
  }
}

TEST_F(RequestTest, GivesTheNumbersWhenTheContextIsTooSmall) {
  ExpectInvalid(Make("max_tokens: 18").status(),
                "3 prompt tokens and 18 output tokens make 21, more than the "
                "maximum context length of 20 tokens");
  ExpectInvalid(Make("max_tokens: 2147483647").status(), "make 2147483650");
  prompt_.resize(19);
  EXPECT_EQ(Make("")->max_tokens(), 1);
  prompt_.resize(20);
  ExpectInvalid(Make("").status(), "prompt is too long: its 20 tokens");
  model_.set_max_context_set_by_pool(true);
  ExpectInvalid(Make("").status(), "--kv-pages");
}

TEST_F(RequestTest, RefusesBadPrompts) {
  for (const int32_t id : {-1, 100}) {
    prompt_[1] = id;
    ExpectInvalid(Make("").status(), "outside the vocabulary (0 to 99)");
  }
  for (const char* empty : {"", "text: ''", "token_ids {}", "chat {}"}) {
    ExpectInvalid(ValidateRequest(Proto<v1::GenerateRequest>(empty)),
                  "must not be empty");
  }
}

}  // namespace
}  // namespace baton::router
