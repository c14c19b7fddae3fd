#include "text/chat/variables.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "absl/strings/str_replace.h"
#include "text/chat/deepseek.h"
#include "text/chat/kimi.h"
#include "text/chat/kimi_tools.h"
#include "text/error.h"
#include "text/json_fields.h"
#include "text/marks.h"
#include "text/reply/arguments.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

void CheckUtf8(std::string_view text, std::string_view field) {
  if (FindInvalidUtf8(text) != text.npos) Fail("{} is not valid UTF-8", field);
}

// Builds the variables. Throws.
class Builder {
 public:
  Builder(const Conversation& conversation, const Dialect& dialect,
          const ControlTokens* controls)
      : conversation_(conversation), dialect_(dialect), controls_(controls) {}

  OrderedJson Messages() const {
    OrderedJson messages = OrderedJson::array();
    const std::vector<ChatMessage>& all = conversation_.messages;
    OrderedJson set_aside = OrderedJson::array();
    for (size_t i = 0; i < all.size(); ++i) {
      const std::string field = fmt::format("messages[{}]", i);
      AddMessage(all[i], field, messages);
      if (!all[i].parts.empty()) {
        messages.back()["content"] = Parts(all[i], field, set_aside);
      }
      if (!set_aside.empty() &&
          (i + 1 == all.size() || all[i + 1].role != "tool")) {
        messages.push_back(
            {{"role", "user"},
             {"content", std::exchange(set_aside, OrderedJson::array())}});
      }
    }
    if (messages.empty()) Fail("messages must not be empty");
    if (conversation_.continue_final_message) {
      const ChatMessage& last = conversation_.messages.back();
      if (last.role != "assistant" || !last.tool_calls.empty()) {
        Fail(
            "continue_final_message needs the last message to be the "
            "assistant's, without tool calls");
      }
      Content(messages.back()).append(kEndMark).append(" ");
    }
    return messages;
  }

  OrderedJson Kwargs(std::string_view source) const {
    if (conversation_.kwargs_json.empty()) return OrderedJson::object();
    OrderedJson kwargs =
        Object(conversation_.kwargs_json, "template_kwargs_json");
    const auto found = kwargs.find("enable_thinking");
    if (found != kwargs.end() && found->is_boolean() &&
        Find(source, "enable_thinking") == source.npos) {
      const bool thinks = found->get<bool>();
      if (dialect_.format.tools == ToolFormat::kMiniMaxM3) {
        kwargs.emplace("thinking_mode", thinks ? "enabled" : "disabled");
      } else {
        kwargs.emplace("thinking", thinks);
      }
    }
    return kwargs;
  }

  // Returns each tool's schema by name.
  Json AddTools(OrderedJson& messages, OrderedJson& kwargs) const {
    if (dialect_.format.tools == ToolFormat::kNone) {
      Fail(
          "tools cannot be used: the model's chat template has no tool-call "
          "format that Baton knows");
    }
    Json schemas = Json::object();
    OrderedJson tools = OrderedJson::array();
    for (const std::string& text : conversation_.tools_json) {
      const std::string field = fmt::format("tools[{}]", tools.size());
      tools.push_back(Object(text, field));
      const Json tool = ValueOrThrow(ParseJson(text));
      const Json& name = Field(Field(tool, "function"), "name");
      if (!name.is_string() || name.get_ref<const std::string&>().empty()) {
        Fail("{} must have a function with a name", field);
      }
      schemas[name.get<std::string>()] =
          Field(Field(tool, "function"), "parameters");
    }
    if (!dialect_.shows_tools) DescribeInSystemMessage(messages);
    kwargs["tools"] = std::move(tools);
    return schemas;
  }

  // After AddTools. Kimi's tokenizer also sorts the keys.
  void DeclareInTypeScript(OrderedJson& kwargs) const {
    Json tools = Json::array();
    kwargs["tools"] = OrderedJson::array();
    for (const std::string& text : conversation_.tools_json) {
      tools.push_back(ValueOrThrow(ParseJson(text)));
      kwargs["tools"].push_back(Object(tools.back().dump(), "tools"));
    }
    if (const std::optional<std::string> text = DeclareKimiTools(tools))
      kwargs.emplace(kKimiToolsVariable, Text(*text, "tools"));
  }

 private:
  static std::string& Content(OrderedJson& message) {
    return message["content"].get_ref<std::string&>();
  }

  // For Baton's own text, whose control tokens are meant.
  std::string Trusted(std::string_view text) const {
    return controls_ != nullptr ? controls_->Mark(text) : std::string(text);
  }

  bool Breaks() const {
    return controls_ != nullptr && controls_->has_assembled_tokens();
  }

  // Every string of a client's passes through this or through Object.
  std::string Text(const std::string& text, std::string_view field) const {
    CheckUtf8(text, field);
    return Breaks() ? controls_->Break(text) : text;
  }

  OrderedJson Object(const std::string& text, std::string_view field) const {
    absl::StatusOr<OrderedJson> json = ParseOrderedJson(text);
    if (!json.ok()) Fail("{} is unusable: {}", field, MessageOf(json.status()));
    if (!json->is_object()) Fail("{} must be a JSON object", field);
    if (Breaks()) BreakStrings(*json);
    return *std::move(json);
  }

  void BreakStrings(OrderedJson& json) const {
    if (json.is_string()) {
      json = controls_->Break(json.get_ref<const std::string&>());
    } else if (json.is_array()) {
      for (OrderedJson& item : json) BreakStrings(item);
    } else if (json.is_object()) {
      OrderedJson broken = OrderedJson::object();
      for (auto entry = json.begin(); entry != json.end(); ++entry) {
        BreakStrings(*entry);
        broken[controls_->Break(entry.key())] = std::move(*entry);
      }
      json = std::move(broken);
    }
  }

  // A reply may come back with its reasoning inline, where templates look for
  // it. These markers cannot end the assistant's turn.
  std::string WithThinkMarkers(const std::string& text) const {
    const ReplyFormat& format = dialect_.format;
    if (controls_ == nullptr || format.think_close.empty()) return text;
    const auto spelled = [&](std::string_view marker) {
      return Text(std::string(marker), "a marker");
    };
    return absl::StrReplaceAll(
        text, {{spelled(format.think_open), Trusted(format.think_open)},
               {spelled(format.think_close), Trusted(format.think_close)}});
  }

  // A list, as transformers' processors give it. If the template would drop a
  // tool's images, they are set aside, for the user to show after the results.
  OrderedJson Parts(const ChatMessage& message, const std::string& field,
                    OrderedJson& set_aside) const {
    if (message.role != "user" && message.role != "tool") {
      Fail("{}.content may have images only for the roles user and tool",
           field);
    }
    const bool apart = message.role == "tool" && !dialect_.shows_result_images;
    OrderedJson list = OrderedJson::array();
    std::string joined;
    for (const ChatPart& part : message.parts) {
      if (part.is_image) {
        (apart ? set_aside : list).push_back({{"type", "image"}});
      } else if (apart) {
        joined.append(joined.empty() ? "" : "\n")
            .append(Text(part.text, field));
      } else {
        list.push_back({{"type", "text"}, {"text", Text(part.text, field)}});
      }
    }
    return apart ? OrderedJson(joined) : list;
  }

  void AddMessage(const ChatMessage& message, const std::string& field,
                  OrderedJson& messages) const {
    // Templates know only the older name, and some drop other roles silently.
    const std::string role =
        message.role == "developer" ? "system" : message.role;
    if (role != "system" && role != "user" && role != "assistant" &&
        role != "tool") {
      Fail("{}.role must be system, developer, user, assistant or tool", field);
    }
    if (role == "tool" && !dialect_.shows_results) {
      Fail("{}.role cannot be tool: the chat template omits such messages",
           field);
    }
    OrderedJson& entry = messages.emplace_back();
    entry["role"] = role;
    const std::string content = Text(message.content, field);
    entry["content"] =
        role == "assistant" ? WithThinkMarkers(content) : content;
    const auto add = [&](const char* key, const std::string& text) {
      if (!text.empty()) entry[key] = Text(text, field);
    };
    add("name", message.name);
    add("reasoning_content", message.reasoning);
    add("tool_call_id", message.tool_call_id);
    if (message.tool_calls.empty()) return;
    if (role != "assistant") {
      Fail("{}.tool_calls is only for the assistant's messages", field);
    }
    for (size_t i = 0; i < message.tool_calls.size(); ++i) {
      if (i > 0 && dialect_.one_call) {
        messages.push_back({{"role", role}, {"content", ""}});
      }
      AddCall(message.tool_calls[i], fmt::format("{}.tool_calls[{}]", field, i),
              messages.back());
    }
  }

  void AddCall(const ChatToolCall& call, const std::string& field,
               OrderedJson& message) const {
    const std::string text =
        call.arguments_json.empty() ? "{}" : call.arguments_json;
    OrderedJson arguments = Object(text, field + ".arguments");
    if (!dialect_.shows_calls) {
      if (dialect_.format.tools != ToolFormat::kHermes) {
        Fail("{} cannot be used: the chat template omits tool calls", field);
      }
      // SmolLM3's template expects them in the content.
      std::string name = "\"";
      AppendEscaped(Text(call.name, field), name);
      std::string& content = Content(message);
      content +=
          fmt::format("{}{}\n{{\"name\": {}\", \"arguments\": {}}}\n{}",
                      content.empty() ? "" : "\n", Trusted("<tool_call>"), name,
                      Text(text, field), Trusted("</tool_call>"));
      return;
    }
    if (dialect_.arguments_as_text) arguments = Text(text, field);
    if (dialect_.null_content) message["content"] = nullptr;
    OrderedJson& entry = message["tool_calls"].emplace_back();
    entry["id"] = Text(call.id, field);
    entry["type"] = "function";
    entry["function"]["name"] = Text(call.name, field);
    entry["function"]["arguments"] = std::move(arguments);
  }

  void DescribeInSystemMessage(OrderedJson& messages) const {
    // Some of these templates keep only the last system message.
    OrderedJson* system = nullptr;
    for (OrderedJson& message : messages) {
      if (message["role"] == "system") system = &message;
    }
    if (system == nullptr) {
      const OrderedJson empty = {{"role", "system"}, {"content", ""}};
      system = &*messages.insert(messages.begin(), empty);
    }
    std::string& content = Content(*system);
    content += content.empty() ? "## Tools\n\n" : "\n\n## Tools\n\n";
    for (const std::string& text : conversation_.tools_json) {
      const OrderedJson tool = ValueOrThrow(ParseOrderedJson(text));
      content += Text(tool["function"].dump(), "tools") + "\n";
    }
    content += "\n" + Trusted(DeepSeekCallInstructions(dialect_.format.tools));
  }

  const Conversation& conversation_;
  const Dialect& dialect_;
  const ControlTokens* controls_;
};

}  // namespace

absl::StatusOr<Rendering> RenderConversation(const Conversation& conversation,
                                             const ChatTemplate& chat_template,
                                             const Dialect& dialect,
                                             const ControlTokens* controls) {
  return Catch([&] {
    std::optional<Conversation> renamed;
    if (dialect.format.tools == ToolFormat::kKimi) {
      renamed = WithKimiCallIds(conversation);
    }
    const Builder builder(renamed ? *renamed : conversation, dialect, controls);
    OrderedJson messages = builder.Messages();
    OrderedJson kwargs = builder.Kwargs(chat_template.source());
    Rendering rendering{.thinking_is_off =
                            kwargs.value("enable_thinking", OrderedJson()) ==
                            false};
    if (!conversation.tools_json.empty()) {
      rendering.tools =
          std::make_shared<const Json>(builder.AddTools(messages, kwargs));
      if (Find(chat_template.source(), kKimiToolsVariable) != std::string::npos)
        builder.DeclareInTypeScript(kwargs);
    }
    absl::StatusOr<std::string> text = chat_template.Render(
        messages, !conversation.continue_final_message, kwargs);
    if (!text.ok()) {
      Fail("messages were refused by the chat template: {}",
           WithoutMarks(MessageOf(text.status())));
    }
    rendering.text = *std::move(text);
    return rendering;
  });
}

}  // namespace baton::text
