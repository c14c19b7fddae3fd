#include "text/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "text/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/expression_parser.h"

namespace baton::text::jinja {
namespace {

using enum Statement::Kind;

class Parser : private ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Block Run() { return ParseUntil({}); }

 private:
  void Close() {
    if (Peek().kind != Token::Kind::kClose) Unexpected("the end of the tag");
    Next();
  }

  // Reads statements to the end, or up to the name of a tag among `ends`.
  Block ParseUntil(std::initializer_list<std::string_view> ends) {
    const Nested nested = Descend();
    Block block;
    while (Peek().kind != Token::Kind::kEnd) {
      const Token& token = Next();
      Statement statement{.line = token.line};
      if (token.kind == Token::Kind::kText) {
        statement.expressions = Of(Literal(Value::String(token.text)));
      } else if (token.kind == Token::Kind::kBeginPrint) {
        statement.expressions = Of(ParseValues());
        Close();
      } else if (std::ranges::any_of(ends, [&](auto end) { return At(end); })) {
        return block;
      } else {
        ParseTag(statement);
        Close();
      }
      block.push_back(std::move(statement));
    }
    return block;
  }

  // Ends the current tag, and adds the block that follows it.
  void AddBlock(Statement& statement,
                std::initializer_list<std::string_view> ends) {
    Accept(":");
    Close();
    statement.blocks.push_back(ParseUntil(ends));
    if (Peek().kind == Token::Kind::kEnd) {
      SyntaxError(statement.line, fmt::format("missing '{}'", *ends.begin()));
    }
  }

  void AddLastBlock(Statement& statement, std::string_view end) {
    AddBlock(statement, {end});
    Next();
  }

  Expression ParseValues() { return ParseTuple(&Parser::ParseConditional); }

  void ParseTag(Statement& statement) {
    const std::string& name = ExpectName();
    if (name == "if") return ParseIf(statement);
    if (name == "for") return ParseFor(statement);
    if (name == "set") return ParseSet(statement);
    if (name == "with") return ParseWith(statement);
    if (name == "call") return ParseCall(statement);
    if (name == "macro") {
      statement.name = ExpectName();
      ParseParameters(statement);
      ParseMacroBody(statement, "endmacro");
    } else if (name == "filter") {
      statement.kind = kFilter;
      statement.expressions =
          Of(ParseMoreFilters(ParseFilter(Node(Expression::Kind::kCaptured))));
      AddLastBlock(statement, "endfilter");
    } else if (name == "generation") {
      // It marks text for training, and is otherwise just a scope.
      statement.kind = kWith;
      AddLastBlock(statement, "endgeneration");
    } else if (name == "break" || name == "continue") {
      if (!in_loop_) SyntaxError(statement.line, name + " outside a loop");
      statement.kind = name == "break" ? kBreak : kContinue;
    } else {
      SyntaxError(statement.line, fmt::format("unexpected tag '{}'", name));
    }
  }

  void ParseIf(Statement& statement) {
    statement.kind = kIf;
    do {
      statement.expressions.push_back(ParseTuple(&Parser::ParseOr));
      AddBlock(statement, {"endif", "elif", "else"});
    } while (Accept("elif"));
    if (Accept("else")) AddBlock(statement, {"endif"});
    Next();
  }

  void ParseFor(Statement& statement) {
    statement.kind = kFor;
    statement.expressions.push_back(ParseTuple(&Parser::ParseTarget));
    Expect("in");
    statement.expressions.push_back(ParseTuple(&Parser::ParseOr));
    if (Accept("if")) statement.expressions.push_back(ParseConditional());
    if (At("recursive")) {
      Unsupported("line {}: a recursive loop", statement.line);
    }
    const bool was_in_loop = std::exchange(in_loop_, true);
    AddBlock(statement, {"endfor", "else"});
    in_loop_ = was_in_loop;
    if (Accept("else")) AddBlock(statement, {"endfor"});
    Next();
  }

  Expression ParseMoreFilters(Expression subject) {
    while (Accept("|")) subject = ParseFilter(std::move(subject));
    return subject;
  }

  void ParseSet(Statement& statement) {
    statement.kind = kSet;
    statement.expressions.push_back(ParseTuple(&Parser::ParseTarget));
    if (Accept("=")) return statement.expressions.push_back(ParseValues());
    statement.expressions.push_back(
        ParseMoreFilters(Node(Expression::Kind::kCaptured)));
    AddLastBlock(statement, "endset");
  }

  void ParseWith(Statement& statement) {
    statement.kind = kWith;
    while (Peek().kind != Token::Kind::kClose) {
      if (!statement.expressions.empty()) Expect(",");
      statement.expressions.push_back(ParseTarget());
      Expect("=");
      statement.expressions.push_back(ParseConditional());
    }
    AddLastBlock(statement, "endwith");
  }

  void ParseParameters(Statement& macro) {
    Expect("(");
    while (!Accept(")")) {
      if (!macro.expressions.empty()) Expect(",");
      const std::string& name = ExpectName();
      macro.expressions.push_back(
          Accept("=")
              ? Node(Expression::Kind::kNamed, Of(ParseConditional()), name)
              : Node(Expression::Kind::kVariable, {}, name));
    }
  }

  void ParseMacroBody(Statement& macro, std::string_view end) {
    macro.kind = kMacro;
    const size_t start = position();
    const bool was_in_loop = std::exchange(in_loop_, false);
    AddLastBlock(macro, end);
    in_loop_ = was_in_loop;
    macro.uses_varargs = Mentioned("varargs", start);
    macro.uses_kwargs = Mentioned("kwargs", start);
  }

  void ParseCall(Statement& statement) {
    statement.kind = kCall;
    Statement& caller = statement.blocks.emplace_back().emplace_back(
        Statement{.line = statement.line, .name = "caller"});
    if (At("(")) ParseParameters(caller);
    statement.expressions.push_back(ParseConditional());
    if (statement.expressions[0].kind != Expression::Kind::kCall) {
      SyntaxError(statement.line, "expected a call");
    }
    ParseMacroBody(caller, "endcall");
  }

  bool in_loop_ = false;
};

// Under a condition, Jinja reports an unknown filter or test only on reaching
// it, and templates written for several engines rely on that.
void CheckNames(const Expression& node) {
  using enum Expression::Kind;
  if (node.kind == kConditional) return;
  if (node.kind == kFilter && FindFilter(node.name) == nullptr) {
    Unsupported("line {}: the filter '{}'", node.line, node.name);
  }
  if (node.kind == kTest && FindTest(node.name) == nullptr) {
    Unsupported("line {}: the test '{}'", node.line, node.name);
  }
  for (const Expression& operand : node.operands) CheckNames(operand);
}

void CheckNames(const Block& block) {
  for (const Statement& statement : block) {
    if (statement.kind == kIf) continue;
    for (const Expression& node : statement.expressions) CheckNames(node);
    for (const Block& inner : statement.blocks) CheckNames(inner);
  }
}

}  // namespace

Block Parse(std::string_view source) {
  Block block = Parser(Tokenize(source)).Run();
  CheckNames(block);
  return block;
}

}  // namespace baton::text::jinja
