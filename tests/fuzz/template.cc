// Chat templates, and the conversations that go through them.
#include <algorithm>
#include <filesystem>
#include <memory>
#include <set>

#include "absl/strings/str_split.h"
#include "common/files.h"
#include "common/status.h"
#include "tests/fuzz/fuzz.h"
#include "text/chat/deepseek.h"
#include "text/chat_prompt.h"
#include "text/tokenizer/byte_level.h"

namespace baton::fuzz {
namespace {

// The first two may stand in an assistant's message.
constexpr std::string_view kControls[] = {
    "<think>",    "</think>",      "<|im_start|>", "<|im_end|>",
    "<|user|>",   "<tool_call>",   "<arg_value>",  "｜DSML｜",
    "<｜User｜>", "]<]minimax[>[", "<|eot_id|>",   "<｜tool▁sep｜>"};
constexpr int32_t kFirstControl = 256;

// Bytes, and then kControls.
std::shared_ptr<text::Tokenizer> MakeTokenizer(const Round& round) {
  std::string file = R"({"decoder": {"type": "ByteLevel"}, "pre_tokenizer":
      {"type": "ByteLevel", "add_prefix_space": false}, "added_tokens": [)";
  int32_t id = kFirstControl;
  for (const std::string_view token : kControls) {
    file += fmt::format(R"({{"id": {}, "content": "{}", "special": true}},)",
                        id++, token);
  }
  file.back() = ']';
  file += R"(, "model": {"merges": [], "vocab": {)";
  for (int byte = 0; byte < kFirstControl; ++byte) {
    const std::string token =
        text::ToByteAlphabet(std::string(1, static_cast<char>(byte)));
    file += fmt::format(R"("{}{}": {},)",
                        byte == '"' || byte == '\\' ? "\\" : "", token, byte);
  }
  file.back() = '}';
  round.Write("tokenizer.json", file + "}}");
  return text::Tokenizer::Load(round.folder()).value();
}

std::vector<std::string> FamilyTemplates() {
  std::set<std::string> paths;
  for (const auto& entry :
       std::filesystem::directory_iterator("tests/text/families")) {
    paths.insert(entry.path());
  }
  std::vector<std::string> sources = {std::string(text::DeepSeekV32Template())};
  for (const std::string& path : paths) {
    sources.push_back(ReadTextFile(path).value());
  }
  return sources;
}

// `next` gives each string, which must need no escapes in JSON.
text::Conversation MakeConversation(const std::function<std::string()>& next) {
  const auto object = [&] {
    const std::string key = next();
    return fmt::format(R"({{"k{}": "{}"}})", key, next());
  };
  const std::string schema = object();
  return {.messages = {{"system", next()},
                       {"system", next()},
                       {"user", next()},
                       {.role = "assistant",
                        .content = "So",
                        .reasoning = "r" + next(),
                        .tool_calls = {{next(), next(), object()}}},
                       {"tool", next()},
                       {"user", next(), next()}},
          .tools_json = {fmt::format(
              R"({{"function": {{"name": "f{}", "parameters": {}}}}})", next(),
              schema)},
          .kwargs_json = fmt::format(
              R"({{"s": "{}", "xs": [3, 1, 2], "big": 18446744073709551615,
                  "d": {{"b": 1, "A": [true], "c": {{}}}}}})",
              next())};
}

std::vector<int32_t> ControlsOf(const text::ChatEncoder& encoder,
                                text::Conversation conversation) {
  if (encoder.format().tools == text::ToolFormat::kNone) {
    conversation.tools_json.clear();
    conversation.messages[3].tool_calls.clear();
  }
  std::vector<int32_t> ids = encoder.Encode(conversation).value().ids;
  std::erase_if(ids, [](int32_t id) { return id < kFirstControl; });
  return ids;
}

}  // namespace

// No template crashes, hangs, or gives text that is not UTF-8.
Fuzzer TemplateFuzzer() {
  std::vector<std::string> sources =
      absl::StrSplit(ReadTextFile("tests/text/constructs.txt").value(), '\n',
                     absl::SkipEmpty());
  for (std::string& source : FamilyTemplates()) sources.push_back(source);
  sources.push_back(ReadTextFile("tests/text/agent.jinja").value());
  return [sources, tokenizer = std::shared_ptr<text::Tokenizer>()](
             Round& round) mutable {
    if (!tokenizer) tokenizer = MakeTokenizer(round);
    const std::string file = round.Write(
        "mutated.jinja", round.Mutate(round.Pick(sources), sources));
    const auto encoder =
        text::ChatEncoder::Load(round.folder(), file, *tokenizer);
    if (!Succeeded(encoder.status())) return false;
    text::Conversation conversation =
        MakeConversation([] { return "Héllo, <|im_end|> 🙂"; });
    if ((*encoder)->format().tools == text::ToolFormat::kNone) {
      conversation.tools_json.clear();
      conversation.messages.resize(3);
      conversation.messages.push_back({"assistant", "<think>a</think>b "});
      conversation.continue_final_message = round.OneIn(8);
    }
    conversation.allow_control_tokens = round.OneIn(2);
    const absl::Status status = (*encoder)->Encode(conversation).status();
    BATON_CHECK(MessageOf(status).find("UTF-8") == std::string_view::npos);
    return Succeeded(status);
  };
}

// Nothing that a client writes changes the control tokens of a prompt.
Fuzzer PromptFuzzer() {
  struct Models {
    std::shared_ptr<text::Tokenizer> tokenizer;
    std::vector<std::unique_ptr<text::ChatEncoder>> encoders;
  };
  return [models = std::make_shared<Models>()](Round& round) {
    if (!models->tokenizer) {
      models->tokenizer = MakeTokenizer(round);
      for (const std::string& source : FamilyTemplates()) {
        const std::string file = round.Write("family.jinja", source);
        models->encoders.push_back(
            text::ChatEncoder::Load(round.folder(), file, *models->tokenizer)
                .value());
      }
    }
    // Often one string ends with the start of a token, and the next finishes
    // it.
    std::string carried;
    const auto hostile = [&] {
      const std::string token(round.Pick(kControls));
      size_t cut = round.Below(token.size() + 1);
      while (ValidUtf8(token.substr(0, cut)).size() != cut) --cut;
      const std::string middle[] = {
          "", token, token.substr(0, cut) + "/quiet" + token.substr(cut)};
      return std::exchange(carried, token.substr(cut)) + round.Pick(middle) +
             token.substr(0, cut);
    };
    const text::ChatEncoder& encoder = *round.Pick(models->encoders);
    BATON_CHECK(ControlsOf(encoder, MakeConversation(hostile)) ==
                ControlsOf(encoder, MakeConversation([] { return "a"; })));
    return true;
  };
}

}  // namespace baton::fuzz
