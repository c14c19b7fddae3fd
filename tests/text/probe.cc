// Lets the Python tests call the text library. Each line of standard input is a
// JSON request, answered by one line: {"result": ...} or {"error": "..."}.
#include <iostream>
#include <nlohmann/json.hpp>

#include "common/json.h"
#include "common/status.h"
#include "text/chat_prompt.h"
#include "text/chat_template.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"

namespace baton::text {
namespace {

using Ids = std::vector<int32_t>;

Conversation ToConversation(const OrderedJson& request) {
  Conversation conversation = {
      .kwargs_json = request.contains("kwargs") ? request["kwargs"].dump() : "",
      .continue_final_message = request.value("continues", false),
      .allow_control_tokens = request.value("allow_control_tokens", false),
      .separate_reasoning = true};
  for (const OrderedJson& entry : request.at("messages")) {
    ChatMessage& message = conversation.messages.emplace_back();
    message.role = entry.at("role");
    if (entry.at("content").is_string()) {
      message.content = entry["content"];
    } else {
      for (const OrderedJson& part : entry["content"]) {
        message.parts.push_back(
            {part.at("type") == "image", part.value("text", "")});
      }
    }
    message.tool_call_id = entry.value("tool_call_id", "");
    message.reasoning = entry.value("reasoning", "");
    for (const OrderedJson& call : entry.value("tool_calls", OrderedJson())) {
      message.tool_calls.push_back({call.value("id", "call00001"),
                                    call.at("name"), call.at("arguments")});
    }
  }
  for (const OrderedJson& tool : request.value("tools", OrderedJson())) {
    conversation.tools_json.push_back(tool.dump());
  }
  return conversation;
}

OrderedJson ParseReply(const Tokenizer& tokenizer, const ChatPrompt& prompt,
                       const Ids& ids) {
  Detokenizer stream(tokenizer, prompt.ids, /*skip_special_tokens=*/true,
                     prompt.reply.marker_tokens);
  ReplyParser parser(prompt.reply);
  OrderedJson reply = {{"calls", OrderedJson::array()}};
  const auto append = [](OrderedJson& text, const std::string& more) {
    if (text.is_null()) text = "";
    text.get_ref<std::string&>() += more;
  };
  const auto add = [&](const ReplyDelta& delta) {
    append(reply["reasoning"], delta.reasoning);
    append(reply["content"], delta.content);
    for (const ToolCallDelta& call : delta.calls) {
      append(reply["calls"][call.index]["name"], call.name);
      append(reply["calls"][call.index]["arguments"], call.arguments);
    }
  };
  for (const int32_t id : ids) add(parser.Push(stream.Push(id)));
  add(parser.Push(stream.Finish()));
  add(parser.Finish());
  return reply;
}

class Probe {
 public:
  absl::Status Answer(const OrderedJson& request, OrderedJson& result) {
    const std::string op = request.at("op");
    if (op == "load_tokenizer") {
      BATON_ASSIGN_OR_RETURN(tokenizer_, Tokenizer::Load(request.at("dir")));
      result["vocab_size"] = tokenizer_->vocab_size();
      const std::optional<int32_t> eos = tokenizer_->eos_token_id();
      result["eos_token_id"] = eos ? OrderedJson(*eos) : OrderedJson();
    } else if (op == "load_template") {
      BATON_ASSIGN_OR_RETURN(
          template_, ChatTemplate::Load(request.at("dir"), request.at("file")));
    } else if (op == "load_chat") {
      const std::string dir = request.at("dir");
      BATON_ASSIGN_OR_RETURN(chat_tokenizer_, Tokenizer::Load(dir));
      BATON_ASSIGN_OR_RETURN(encoder_,
                             ChatEncoder::Load(dir, "", *chat_tokenizer_));
      result = ToolFormatName(encoder_->format().tools);
    } else if (op == "chat" && encoder_) {
      BATON_ASSIGN_OR_RETURN(prompt_,
                             encoder_->Encode(ToConversation(request)));
      result["ids"] = prompt_.ids;
      result["in_reasoning"] = prompt_.reply.in_reasoning;
    } else if (op == "reply" && encoder_) {
      result = ParseReply(*chat_tokenizer_, prompt_, request.at("ids"));
    } else if (op == "render" && template_) {
      BATON_ASSIGN_OR_RETURN(
          result, template_->Render(request.at("messages"),
                                    request.at("add_generation_prompt"),
                                    request.at("kwargs")));
    } else if (op == "encode" && tokenizer_) {
      BATON_ASSIGN_OR_RETURN(
          result, tokenizer_->Encode(request.at("text").get<std::string>(),
                                     request.at("add_special_tokens")));
    } else if (op == "decode" && tokenizer_) {
      result = tokenizer_->Decode(request.at("ids").get<Ids>(),
                                  request.at("skip_special_tokens"));
    } else if (op == "stream" && tokenizer_) {
      Detokenizer stream(*tokenizer_, request.at("prompt").get<Ids>(),
                         request.at("skip_special_tokens"));
      for (const int32_t id : request.at("ids")) {
        result.push_back(stream.Push(id));
      }
      result.push_back(stream.Finish());
    } else {
      return FailedPrecondition("cannot {} now", op);
    }
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<ChatTemplate> template_;
  std::unique_ptr<Tokenizer> chat_tokenizer_;
  std::unique_ptr<ChatEncoder> encoder_;
  ChatPrompt prompt_;  // The latest.
};

}  // namespace
}  // namespace baton::text

int main() {
  std::ios::sync_with_stdio(false);
  baton::text::Probe probe;
  for (std::string line; std::getline(std::cin, line);) {
    baton::OrderedJson reply;
    const absl::Status status =
        probe.Answer(baton::ParseOrderedJson(line).value(), reply["result"]);
    if (!status.ok()) reply = {{"error", baton::MessageOf(status)}};
    // Throws, and so fails the test, if a string is not valid UTF-8.
    std::cout << reply.dump() << '\n';
  }
}
