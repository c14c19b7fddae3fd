// tests/text compares rendering with transformers. These tests cover what that
// cannot: errors, limits and threads.
#include "text/chat_template.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "absl/strings/str_split.h"
#include "common/files.h"
#include "text/test_support.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

using enum absl::StatusCode;

class ChatTemplateTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<ChatTemplate>> Load(std::string_view source) {
    return ChatTemplate::Load(folder_.path(), folder_.Write("t.jinja", source));
  }

  absl::StatusOr<std::string> Render(std::string_view source) {
    BATON_ASSIGN_OR_RETURN(const auto chat, Load(source));
    return chat->Render(messages_, true, kwargs_);
  }

  testing::AssertionResult Refuses(std::string_view source,
                                   std::string_view words) {
    return FailsWith(Render(source).status(), kInvalidArgument, words);
  }

  ModelFolder folder_;
  OrderedJson messages_ =
      ParseOrderedJson(R"([{"role": "user", "content": "{{ 猫 }}"}])").value();
  OrderedJson kwargs_;
};

TEST_F(ChatTemplateTest, OnlyAModelWithoutATemplateIsNotFound) {
  const std::string& dir = folder_.path();
  EXPECT_TRUE(FailsWith(ChatTemplate::Load(dir, "").status(), kNotFound,
                        "no chat template"));
  EXPECT_TRUE(FailsWith(ChatTemplate::Load(dir, dir + "/gone.jinja").status(),
                        kInvalidArgument, "gone.jinja"));
  folder_.Write("chat_template.json", R"({"chat_template": "legacy"})");
  EXPECT_EQ(
      ChatTemplate::Load(dir, "").value()->Render(messages_, true, {}).value(),
      "legacy");
  EXPECT_EQ(Render("\xEF\xBB\xBFoverride\r\n").value(), "override");
  folder_.Write("tokenizer_config.json", R"({"chat_template": 1})");
  EXPECT_TRUE(Refuses("", "tokenizer_config.json: chat_template must be"));
}

TEST_F(ChatTemplateTest, MessagesStayText) {
  EXPECT_EQ(Render("{{ messages[0].content }}").value(), "{{ 猫 }}");
}

TEST_F(ChatTemplateTest, ErrorsGiveTheLineAndTheCause) {
  EXPECT_TRUE(Refuses("a\r\n{#\n#}{{ 1 +\n* }}", "t.jinja: line 4: expected"));
  EXPECT_TRUE(Refuses("\n{% if 1 %}\na\n", "line 2: missing 'endif'"));
  EXPECT_TRUE(Refuses("\n\xFF", "line 2: not valid UTF-8"));
  EXPECT_TRUE(Refuses("\n{{ 1 | urlize }}", "line 2: the filter 'urlize'"));
  EXPECT_TRUE(Refuses("\n\n{{ who.name }}", "line 3: 'who' is undefined"));
  EXPECT_TRUE(Refuses("{{ messages.pop() }}", "would change the list"));
  EXPECT_EQ(Render("{{ raise_exception('No {} here') }}").status(),
            InvalidArgument("{}", "No {} here"));
}

TEST_F(ChatTemplateTest, RefusesBadArguments) {
  kwargs_ = 1;
  EXPECT_TRUE(Refuses("", "must be an object"));
  kwargs_ = {{"name", "\xFF"}};
  EXPECT_TRUE(Refuses("", "not valid UTF-8"));
  messages_.clear();
  EXPECT_TRUE(Refuses("", "at least one message"));
}

TEST_F(ChatTemplateTest, BoundsNesting) {
  const std::pair<const char*, const char*> pairs[] = {
      {"(", ")"},   {"[", "]"}, {"f(", ")"},
      {"not ", ""}, {"-", ""},  {"1 if 1 else ", ""}};
  for (const auto& [open, close] : pairs) {
    EXPECT_TRUE(Refuses(
        "{{ " + Repeated(open, 9999) + "1" + Repeated(close, 9999) + " }}",
        "nested too deeply"));
  }
  EXPECT_TRUE(Refuses(Repeated("{% if 1 %}", 9999), "nested too deeply"));
  EXPECT_TRUE(Refuses("{{ 1" + Repeated("+1", 9999) + " }}", "too long"));
  EXPECT_EQ(Render("{{ 1" + Repeated("+1", 499) + " }}").value(), "500");
}

TEST_F(ChatTemplateTest, BoundsWorkAndMemory) {
  const auto repeat = [](const std::string& start, const std::string& next) {
    return "{% set n = namespace(v=" + start +
           ") %}{% for i in range(99999) %}{% set n.v = " + next +
           " %}{% endfor %}";
  };
  EXPECT_TRUE(Refuses("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
                      "recursion is too deep"));
  EXPECT_TRUE(Refuses(repeat("1", "[n.v]"), "nested more than"));
  EXPECT_TRUE(Refuses(repeat("1", "[n.v].count"), "nested more than"));
  EXPECT_TRUE(Refuses(repeat("1", "[n.v, n.v]"), "over 128 MiB"));
  EXPECT_TRUE(Refuses(repeat("2", "n.v * n.v"), "integer beyond"));
  EXPECT_TRUE(Refuses(repeat("'a' * 999999", "n.v.strip()"), "steps"));
  EXPECT_TRUE(Refuses("{{ 'ab' * 10 ** 20 }}", "over 128 MiB"));
  EXPECT_TRUE(Refuses(
      "{% set s = 'a' * 99999 %}{% for i in range(9999) %}{{ s }}{% endfor %}",
      "over 128 MiB"));
  EXPECT_EQ(Render(repeat("1", "namespace(v=n.v)")).value(), "");
}

TEST_F(ChatTemplateTest, RendersOnSeveralThreads) {
  const auto chat =
      Load(
          "{% set n = namespace(v=0) %}{% for i in range(999) %}"
          "{% set n.v = n.v + [1, 2] | sum %}{% endfor %}{{ n.v }}")
          .value();
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back(
        [&] { EXPECT_EQ(chat->Render(messages_, true, {}).value(), "2997"); });
  }
}

TEST_F(ChatTemplateTest, SurvivesMutatedTemplates) {
  const std::string all = ReadTextFile("tests/text/constructs.txt").value();
  const std::vector<std::string> sources =
      absl::StrSplit(all, '\n', absl::SkipEmpty());
  kwargs_ = ParseOrderedJson(R"({"s": "Héllo, wörld 🙂", "xs": [3, 1, 2],
      "d": {"b": 1, "A": [true], "c": {}}, "big": 18446744073709551615})")
                .value();
  std::mt19937 random(3);
  int rendered = 0;
  for (size_t round = 0; round < 10'000; ++round) {
    const std::string source =
        Mutated(sources[round % sources.size()], all, random);
    const absl::StatusOr<std::string> text = Render(source);
    rendered += text.ok() ? 1 : 0;
    ASSERT_EQ(FindInvalidUtf8(text.ok() ? *text : MessageOf(text.status())),
              std::string::npos)
        << source;
  }
  EXPECT_GT(rendered, 1000);
}

}  // namespace
}  // namespace baton::text
