#include "text/chat_template.h"

#include <optional>
#include <utility>

#include "common/files.h"
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"
#include "text/json_fields.h"
#include "text/settings.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

using jinja::Value;

struct Source {
  std::string origin;  // For errors.
  std::string text;
};

// Of a model's named templates, transformers picks between two.
struct Sources {
  std::optional<Source> standard;
  std::optional<Source> tool_use;
};

Source ReadSource(const std::string& path) {
  return {path, ValueOrThrow(ReadTextFile(path))};
}

Sources Pick(const std::map<std::string, std::string>& templates,
             const std::string& path) {
  const auto find = [&](const char* name) -> std::optional<Source> {
    if (!templates.contains(name)) return std::nullopt;
    return Source{path + ": chat_template", templates.at(name)};
  };
  return {find("default"), find("tool_use")};
}

// Template files come first, and tokenizer_config.json next. Only transformers'
// processors read chat_template.json, so here it is the last resort.
Sources FindSources(const std::string& model_dir, const Settings& settings) {
  const auto read = [&](const char* name) -> std::optional<Source> {
    if (!FileExists(model_dir + name)) return std::nullopt;
    return ReadSource(model_dir + name);
  };
  Sources files = {read("/chat_template.jinja"),
                   read("/additional_chat_templates/tool_use.jinja")};
  if (auto named = read("/additional_chat_templates/default.jinja")) {
    files.standard = std::move(named);
  }
  if (files.standard || files.tool_use) return files;
  const std::string legacy = model_dir + "/chat_template.json";
  if (settings.chat_templates.empty() && FileExists(legacy)) {
    return Pick(WithJsonFile(legacy, ParseChatTemplates), legacy);
  }
  return Pick(settings.chat_templates, model_dir + "/tokenizer_config.json");
}

std::optional<jinja::Block> Compile(const std::optional<Source>& source) {
  if (!source) return std::nullopt;
  try {
    return jinja::Parse(source->text);
  } catch (const Error& error) {
    throw Error{Annotate(error.status, source->origin)};
  }
}

using Marker = absl::FunctionRef<std::string(std::string_view)>;

void MarkLiterals(jinja::Expression& expression, Marker mark) {
  Value& value = expression.value;
  if (expression.kind == jinja::Expression::Kind::kLiteral &&
      value.is_string()) {
    value = Value::String(mark(value.text()));
  }
  for (auto& operand : expression.operands) MarkLiterals(operand, mark);
}

void MarkLiterals(jinja::Block& block, Marker mark) {
  for (jinja::Statement& statement : block) {
    for (auto& part : statement.expressions) MarkLiterals(part, mark);
    for (auto& part : statement.blocks) MarkLiterals(part, mark);
  }
}

Value ToText(const std::string& text, bool checked) {
  if (!checked && FindInvalidUtf8(text) != text.npos) {
    Fail("a string is not valid UTF-8");
  }
  return Value::String(text);
}

Value ToValue(const OrderedJson& json, bool checked, int depth = 0) {
  if (depth > kMaxJsonDepth) Fail("nested more than {} deep", kMaxJsonDepth);
  if (json.is_string()) {
    return ToText(json.get_ref<const std::string&>(), checked);
  }
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  if (json.is_number_unsigned()) return Value::Integer(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::Integer(json.get<int64_t>());
  if (json.is_number_float()) return Value::Float(json.get<double>());
  if (json.is_array()) {
    jinja::List items;
    for (const auto& item : json) {
      items.push_back(ToValue(item, checked, depth + 1));
    }
    return Value::Sequence(std::move(items));
  }
  if (!json.is_object()) return Value::None();
  jinja::Dict entries;
  for (const auto& [key, member] : json.items()) {
    entries.emplace_back(ToText(key, checked),
                         ToValue(member, checked, depth + 1));
  }
  return Value::Mapping(std::move(entries));
}

}  // namespace

struct ChatTemplate::Parts {
  std::optional<jinja::Block> standard;
  std::optional<jinja::Block> tool_use;
  std::vector<std::pair<std::string, AddedToken>> named_tokens;
  std::string source;
  bool marked = false;
};

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const std::string& model_dir, const std::string& override_file) {
  absl::StatusOr<Parts> parts = Catch([&] {
    Settings settings = ReadSettings(model_dir);
    const Sources sources = override_file.empty()
                                ? FindSources(model_dir, settings)
                                : Sources{ReadSource(override_file)};
    return Parts{Compile(sources.standard), Compile(sources.tool_use),
                 std::move(settings.named_tokens),
                 sources.standard.value_or(Source()).text +
                     sources.tool_use.value_or(Source()).text};
  });
  if (!parts.ok()) return InvalidArgument("{}", MessageOf(parts.status()));
  if (!parts->standard && !parts->tool_use) {
    return NotFound("{} has no chat template", model_dir);
  }
  return std::unique_ptr<ChatTemplate>(
      new ChatTemplate(std::make_unique<Parts>(*std::move(parts))));
}

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::FromSource(
    std::string source) {
  return Catch([&] {
    auto parts = std::make_unique<Parts>();
    parts->standard = jinja::Parse(source);
    parts->source = std::move(source);
    return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::move(parts)));
  });
}

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::WithMarks(
    Marker mark) const {
  return Catch([&] {
    auto parts = std::make_unique<Parts>(*parts_);
    parts->marked = true;
    if (parts->standard) MarkLiterals(*parts->standard, mark);
    if (parts->tool_use) MarkLiterals(*parts->tool_use, mark);
    for (auto& [name, token] : parts->named_tokens) {
      token.content = mark(token.content);
    }
    return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::move(parts)));
  });
}

ChatTemplate::ChatTemplate(std::unique_ptr<const Parts> parts)
    : parts_(std::move(parts)) {}

ChatTemplate::~ChatTemplate() = default;

const std::string& ChatTemplate::source() const { return parts_->source; }

absl::StatusOr<std::string> ChatTemplate::Render(
    const OrderedJson& messages, bool add_generation_prompt,
    const OrderedJson& kwargs) const {
  if (!messages.is_array() || messages.empty()) {
    return InvalidArgument("messages must be an array of at least one message");
  }
  if (!kwargs.is_null() && !kwargs.is_object()) {
    return InvalidArgument("the chat template's arguments must be an object");
  }
  const bool has_tools = kwargs.contains("tools") && !kwargs["tools"].is_null();
  const std::optional<jinja::Block>& program =
      has_tools && parts_->tool_use ? parts_->tool_use : parts_->standard;
  if (!program) {
    return InvalidArgument("the model has a chat template only for tool use");
  }
  try {
    jinja::Variables variables = {{"tools", Value::None()},
                                  {"documents", Value::None()}};
    for (const auto& [name, token] : parts_->named_tokens) {
      variables.emplace_back(name, Value::String(token.content));
    }
    for (auto entry = kwargs.begin(); entry != kwargs.end(); ++entry) {
      variables.emplace_back(entry.key(), ToValue(*entry, parts_->marked));
    }
    variables.emplace_back("messages", ToValue(messages, parts_->marked));
    variables.emplace_back("add_generation_prompt",
                           Value::Bool(add_generation_prompt));
    return jinja::Render(*program, std::move(variables));
  } catch (const jinja::Raised& raised) {
    return InvalidArgument("{}", raised.message);
  } catch (const Error& error) {
    return InvalidArgument("chat template: {}", MessageOf(error.status));
  }
}

}  // namespace baton::text
