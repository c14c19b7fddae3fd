// Lets the Python tests call the text library. Each line of standard input is a
// JSON request, answered by one line: {"result": ...} or {"error": "..."}.
#include <iostream>
#include <nlohmann/json.hpp>

#include "common/json.h"
#include "common/status.h"
#include "text/chat_template.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"

namespace baton::text {
namespace {

using Ids = std::vector<int32_t>;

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
