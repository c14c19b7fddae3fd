#include "router/http/openai_request.h"

#include <charconv>
#include <string>
#include <vector>

#include "router/field_error.h"
#include "router/http/request_fields.h"
#include "router/request.h"

namespace baton::router {
namespace {

constexpr int kDefaultCompletionTokens = 16;

void RefuseUnsupported(const JsonField& body) {
  body["suffix"].RequireNeutral({R"("")"});
  body["functions"].RequireNeutral({"[]"});
  body["function_call"].RequireNeutral({R"("none")", R"("auto")"});
  body["modalities"].RequireNeutral({R"(["text"])"});
  body["verbosity"].RequireNeutral({R"("medium")"});
  for (const char* name : {"audio", "moderation", "web_search_options"}) {
    body[name].RequireNeutral();
  }
}

// What vLLM and SGLang add, and that would change the answer.
void RefuseExtensions(const JsonField& body) {
  for (const char* name : {"allowed_token_ids",
                           "ebnf",
                           "guided_choice",
                           "guided_grammar",
                           "guided_json",
                           "guided_regex",
                           "json_schema",
                           "lora_path",
                           "prompt_embeds",
                           "prompt_logprobs",
                           "regex",
                           "stop_regex",
                           "structural_tag",
                           "structured_outputs",
                           "thinking_token_budget",
                           "truncate_prompt_tokens",
                           "audio_data",
                           "image_data",
                           "video_data",
                           "multi_modal_data"}) {
    body[name].RequireNeutral();
  }
  for (const char* name : {"include_stop_str_in_output", "no_stop_trim",
                           "return_tokens_as_token_ids", "use_beam_search"}) {
    body[name].RequireNeutral({"false"});
  }
  body["mm_processor_kwargs"].RequireNeutral({"{}"});
  body["bad_words"].RequireNeutral({"[]"});
  body["logits_processors"].RequireNeutral({"[]"});
  body["length_penalty"].RequireNeutral({"1"});
  body["skip_special_tokens"].RequireNeutral({"true"});
}

void ReadLogitBias(const JsonField& biases, v1::GenerateRequest& request) {
  for (const std::string& key : biases.Keys()) {
    int32_t id = 0;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (key != std::to_string(id)) {
      return biases.Reject(fmt::format(
          "has the key '{}', which is not a token id", Excerpt(key)));
    }
    (*request.mutable_logit_bias())[id] =
        biases[key].Required().Float().value_or(0);
  }
}

void ReadChoices(const JsonField& body, v1::GenerateRequest& request) {
  request.set_n(body["n"].Int(1, kMaxChoices).value_or(0));
  if (body["best_of"].Int() != request.n()) {
    body["best_of"].RequireNeutral({"1"});
  }
}

void ReadFormat(const JsonField& format, v1::GenerateRequest& request) {
  if (format.Keys().empty()) return;
  const std::string type =
      format["type"].Required().OneOf({"text", "json_object", "json_schema"});
  if (type == "text") return;
  const JsonField schema = format["json_schema"]["schema"];
  if (type == "json_schema") {
    schema.Required();
  } else {
    // Some servers take one here, and it must not seem to have been honoured.
    schema.RequireNeutral();
    format["schema"].RequireNeutral();
  }
  request.set_json_schema(
      schema.ObjectText().value_or(R"({"type": "object"})"));
}

void ReadStopping(const JsonField& body, v1::GenerateRequest& request) {
  // The newer name wins.
  if (auto value = body["max_tokens"].Int(0)) request.set_max_tokens(*value);
  if (auto value = body["max_completion_tokens"].Int(1))
    request.set_max_tokens(*value);
  const JsonField stop = body["stop"];
  if (stop.is_string()) {
    request.add_stop(*stop.String());
  } else if (stop.is_array()) {
    for (const std::string& text : stop.Strings(kMaxStopStrings)) {
      request.add_stop(text);
    }
  } else if (stop.present()) {
    stop.RejectType("a string or an array of strings");
  }
}

void ReadPrompt(JsonField prompt, v1::GenerateRequest& request) {
  if (prompt.is_array() &&
      (prompt.At(0).is_string() || prompt.At(0).is_array())) {
    if (prompt.Length() > 1) {
      prompt.Reject("holds several prompts: send one in each request");
    }
    prompt = prompt.At(0);
  }
  if (prompt.is_string()) {
    request.set_text(*prompt.String());
  } else if (prompt.is_array()) {
    const std::vector<int32_t> ids = prompt.Ints();
    request.mutable_token_ids()->mutable_ids()->Add(ids.begin(), ids.end());
  } else {
    prompt.RejectType("a string or an array of token ids");
  }
}

void ReadCompletion(const JsonField& body, OpenAiRequest& result) {
  v1::GenerateRequest& request = result.generate;
  ReadPrompt(body["prompt"].Required(), request);
  body["tools"].RequireNeutral({"[]"});
  body["tool_choice"].RequireNeutral({R"("none")", R"("auto")"});
  body["reasoning_effort"].RequireNeutral();
  if (request.has_text()) body["add_special_tokens"].RequireNeutral({"true"});
  if (!request.has_max_tokens()) {
    request.set_max_tokens(kDefaultCompletionTokens);
  }
  if (auto count = body["logprobs"].Int(0, kMaxTopLogprobs)) {
    request.set_logprobs(*count);
  }
  result.reply.echo = body["echo"].Bool().value_or(false);
  request.set_prompt_logprobs(result.reply.echo && request.has_logprobs());
}

void ReadToolCall(const JsonField& source, v1::ToolCall& call) {
  source["type"].OneOf({"function"});
  call.set_id(source["id"].String().value_or(""));
  const JsonField function = source["function"].Required();
  call.set_name(function["name"].Required().String().value_or(""));
  const JsonField arguments = function["arguments"];
  if (!arguments.present()) return;
  // Histories kept for transformers hold the object itself.
  call.set_arguments_json(arguments.is_string() ? *arguments.String()
                                                : arguments.Text());
}

// Clients send the URL bare, or in an object beside `detail`, which is a hint.
void ReadImageUrl(const JsonField& source, v1::Image& image) {
  const JsonField url = source.is_string() ? source : source["url"];
  image.set_url(url.Required().String().value_or(""));
}

void ReadPart(const JsonField& source, v1::ContentPart& part) {
  if (ReadPartType(source, {"text", "image_url"}) == "text") {
    part.set_text(source["text"].Required().String().value_or(""));
  } else {
    ReadImageUrl(source["image_url"].Required(), *part.mutable_image());
  }
}

void ReadMessage(const JsonField& source, v1::ChatMessage& message) {
  message.set_role(source["role"].Required().String().value_or(""));
  message.set_name(source["name"].String().value_or(""));
  message.set_tool_call_id(source["tool_call_id"].String().value_or(""));
  for (const char* name : {"reasoning_content", "reasoning"}) {
    const std::string text = source[name].String().value_or("");
    if (!text.empty()) message.set_reasoning(text);
  }
  const JsonField calls = source["tool_calls"];
  for (size_t i = 0; i < calls.Length() && !calls.failed(); ++i) {
    ReadToolCall(calls.At(i).Required(), *message.add_tool_calls());
  }
  source["function_call"].RequireNeutral();
  source["audio"].RequireNeutral();
  if (message.role() != "assistant") source["content"].Required();
  ReadContent(source["content"], ReadPart, message);
}

void ReadTools(const JsonField& body, v1::Chat& chat) {
  const JsonField tools = body["tools"];
  for (size_t i = 0, count = CountTools(tools); i < count; ++i) {
    const JsonField tool = tools.At(i).Required();
    tool["type"].Required().OneOf({"function"});
    CheckTool(tool["function"].Required(), "parameters");
    chat.add_tools_json(tool.Text());
  }
  if (body["parallel_tool_calls"].Bool() == false) {
    chat.set_tool_use(v1::Chat::TOOL_USE_AT_MOST_ONE);
  }
  const JsonField choice = body["tool_choice"];
  if (choice.is_string()) {
    const std::string use = choice.OneOf({"auto", "none", "required"});
    if (use == "none") chat.set_tool_use(v1::Chat::TOOL_USE_NONE);
    chat.set_call_required(use == "required");
  } else if (choice.present()) {
    choice["type"].Required().OneOf({"function"});
    RequireTool(choice["function"]["name"], chat);
  }
}

Thinking ReadThinking(const JsonField& effort, bool takes_effort) {
  if (!effort.present()) return {};
  if (effort.Equals(R"("none")")) return {.enabled = false};
  return {.enabled = true,
          .effort = ReadEffort(effort, "medium", takes_effort)};
}

void ReadChatCompletion(const JsonField& body, bool takes_effort,
                        OpenAiRequest& result) {
  v1::Chat& chat = *result.generate.mutable_chat();
  ReadOpenAiChat(body, takes_effort, chat);
  chat.set_separate_reasoning(body["separate_reasoning"].Bool().value_or(true));
  result.reply.show_reasoning = body["include_reasoning"].Bool().value_or(true);
  body["echo"].RequireNeutral({"false"});

  const JsonField top = body["top_logprobs"];
  const int32_t count = top.Int(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].Bool().value_or(false)) {
    result.generate.set_logprobs(count);
  } else if (count > 0) {
    top.Reject("needs logprobs to be true");
  }
}

}  // namespace

void ReadPromptImages(const JsonField& images, v1::GenerateRequest& request) {
  for (size_t i = 0; i < images.Length() && !images.failed(); ++i) {
    ReadImageUrl(images.At(i).Required(), *request.add_images());
  }
}

void ReadOpenAiChat(const JsonField& body, bool takes_effort, v1::Chat& chat) {
  const JsonField messages = body["messages"].Required();
  for (size_t i = 0; i < messages.Length() && !body.failed(); ++i) {
    ReadMessage(messages.At(i).Required(), *chat.add_messages());
  }
  ReadTools(body, chat);
  ReadTemplateFields(body, ReadThinking(body["reasoning_effort"], takes_effort),
                     chat);
  chat.set_continue_final_message(
      body["continue_final_message"].Bool().value_or(false));
  body["add_generation_prompt"].RequireNeutral(
      {chat.continue_final_message() ? "false" : "true"});
  body["add_special_tokens"].RequireNeutral({"false"});
  body["chat_template"].RequireNeutral();
  body["documents"].RequireNeutral({"[]"});
}

absl::StatusOr<OpenAiRequest> ParseOpenAiRequest(OpenAiRoute route,
                                                 std::string_view body,
                                                 bool takes_effort) {
  OpenAiRequest result{.reply = {.route = route}};
  v1::GenerateRequest& request = result.generate;
  OpenAiOptions& reply = result.reply;
  BATON_RETURN_IF_ERROR(ReadBody(body, [&](const JsonField& fields) {
    RefuseUnsupported(fields);
    RefuseExtensions(fields);
    ReadSharedFields(fields, request);
    ReadLogitBias(fields["logit_bias"], request);
    ReadChoices(fields, request);
    ReadPromptImages(fields["images"], request);
    ReadStopping(fields, request);
    ReadFormat(fields["response_format"], request);
    if (route == OpenAiRoute::kChat) {
      ReadChatCompletion(fields, takes_effort, result);
    } else {
      ReadCompletion(fields, result);
    }
    reply.stream = fields["stream"].Bool().value_or(false);
    reply.include_usage =
        fields["stream_options"]["include_usage"].Bool().value_or(false);
    reply.token_ids = fields["return_token_ids"].Bool().value_or(false);
  }));
  reply.logprobs = request.has_logprobs();
  request.set_return_prompt_token_ids(reply.token_ids);
  return result;
}

}  // namespace baton::router
