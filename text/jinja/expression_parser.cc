#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "text/error.h"

namespace baton::text::jinja {
namespace {

using Kind = Expression::Kind;
using TokenKind = Token::Kind;

constexpr int kMaxNesting = 128;
// A long chain such as a + b + c is tall without being nested.
constexpr int kMaxHeight = 512;

struct Spelling {
  std::string_view text;
  Operator op;
  int level;  // 0 for comparisons; a higher one binds tighter.
};

constexpr int kTightestLevel = 4;
constexpr Spelling kSpellings[] = {
    {"==", Operator::kEqual, 0},       {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},         {"<=", Operator::kLessOrEqual, 0},
    {">", Operator::kGreater, 0},      {">=", Operator::kGreaterOrEqual, 0},
    {"in", Operator::kIn, 0},          {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},     {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},     {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3}, {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4},
};

std::optional<Operator> OperatorOf(const Token& token, int level) {
  if (token.kind == TokenKind::kString) return std::nullopt;
  for (const Spelling& spelling : kSpellings) {
    if (spelling.level == level && spelling.text == token.text) {
      return spelling.op;
    }
  }
  return std::nullopt;
}

}  // namespace

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  if (token.kind != TokenKind::kEnd) ++position_;
  return token;
}

bool ExpressionParser::At(std::string_view text, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) &&
         token.text == text;
}

bool ExpressionParser::Accept(std::string_view text) {
  if (!At(text)) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(std::string_view text) {
  if (!Accept(text)) Unexpected(fmt::format("'{}'", text));
}

const std::string& ExpressionParser::ExpectName() {
  if (Peek().kind != TokenKind::kName) Unexpected("a name");
  return Next().text;
}

void ExpressionParser::Unexpected(std::string_view wanted) const {
  const Token& token = Peek();
  SyntaxError(
      token.line,
      fmt::format("expected {}, got {}", wanted,
                  token.kind == TokenKind::kEnd      ? "the template's end"
                  : token.kind == TokenKind::kString ? "a string"
                                                     : "'" + token.text + "'"));
}

ExpressionParser::Nested ExpressionParser::Descend() {
  if (depth_ >= kMaxNesting) SyntaxError(Peek().line, "nested too deeply");
  return Nested(depth_);
}

bool ExpressionParser::Mentioned(std::string_view name, size_t start) const {
  for (size_t i = start; i < position_; ++i) {
    if (tokens_[i].kind == TokenKind::kName && tokens_[i].text == name) {
      return true;
    }
  }
  return false;
}

Expression ExpressionParser::Node(Kind kind, std::vector<Expression> operands,
                                  std::string name) const {
  Expression node{.kind = kind,
                  .line = tokens_[position_ > 0 ? position_ - 1 : 0].line,
                  .name = std::move(name),
                  .operands = std::move(operands)};
  for (const Expression& operand : node.operands) {
    node.height = std::max(node.height, operand.height + 1);
  }
  if (node.height > kMaxHeight) SyntaxError(node.line, "expression too long");
  return node;
}

Expression ExpressionParser::Literal(Value value) const {
  Expression node = Node(Kind::kLiteral);
  node.value = std::move(value);
  return node;
}

Expression ExpressionParser::ParseTuple(
    Expression (ExpressionParser::*parse_item)()) {
  Expression first = (this->*parse_item)();
  if (!At(",")) return first;
  std::vector<Expression> items = Of(std::move(first));
  while (Accept(",") && !At(")") && Peek().kind != TokenKind::kClose) {
    items.push_back((this->*parse_item)());
  }
  return Node(Kind::kTuple, std::move(items));
}

Expression ExpressionParser::ParseTarget() {
  const Nested nested = Descend();
  if (Accept("(")) {
    Expression targets = ParseTuple(&ExpressionParser::ParseTarget);
    Expect(")");
    return targets;
  }
  Expression target = Node(Kind::kVariable, {}, ExpectName());
  if (!Accept(".")) return target;
  Expression member = Node(Kind::kAttribute, Of(std::move(target)));
  member.value = Value::String(ExpectName());
  return member;
}

Expression ExpressionParser::ParseConditional() {
  const Nested nested = Descend();
  Expression result = ParseOr();
  while (Accept("if")) {
    Expression condition = ParseOr();
    Expression otherwise =
        Accept("else") ? ParseConditional()
                       : Literal(Value::Undefined("an 'if' has no 'else'"));
    result =
        Node(Kind::kConditional,
             Of(std::move(condition), std::move(result), std::move(otherwise)));
  }
  return result;
}

Expression ExpressionParser::ParseOr() {
  Expression left = ParseAnd();
  while (Accept("or")) left = Node(Kind::kOr, Of(std::move(left), ParseAnd()));
  return left;
}

Expression ExpressionParser::ParseAnd() {
  Expression left = ParseNot();
  while (Accept("and")) {
    left = Node(Kind::kAnd, Of(std::move(left), ParseNot()));
  }
  return left;
}

Expression ExpressionParser::ParseNot() {
  if (!Accept("not")) return ParseComparison();
  const Nested nested = Descend();
  return Node(Kind::kNot, Of(ParseNot()));
}

Expression ExpressionParser::ParseComparison() {
  std::vector<Expression> terms = Of(ParseBinary(1));
  while (true) {
    const bool negated = At("in", 1) && Accept("not");
    const std::optional<Operator> op = OperatorOf(Peek(), 0);
    if (!op) break;
    Next();
    terms.push_back(Node(Kind::kBinary, Of(ParseBinary(1))));
    terms.back().op = negated ? Operator::kNotIn : *op;
  }
  if (terms.size() == 1) return std::move(terms[0]);
  return Node(Kind::kComparison, std::move(terms));
}

Expression ExpressionParser::ParseBinary(int level) {
  if (level > kTightestLevel) return ParseUnary(/*with_filters=*/true);
  Expression left = ParseBinary(level + 1);
  while (const std::optional<Operator> op = OperatorOf(Peek(), level)) {
    Next();
    left = Node(Kind::kBinary, Of(std::move(left), ParseBinary(level + 1)));
    left.op = *op;
  }
  return left;
}

Expression ExpressionParser::ParseUnary(bool with_filters) {
  Expression result;
  if (const std::optional<Operator> sign = OperatorOf(Peek(), 1)) {
    const Nested nested = Descend();
    Next();
    result = Node(Kind::kSign, Of(ParseUnary(/*with_filters=*/false)));
    result.op = *sign;
  } else {
    result = ParsePostfix(ParsePrimary());
  }
  while (with_filters) {
    if (Accept("|")) {
      result = ParseFilter(std::move(result));
    } else if (Accept("is")) {
      result = ParseTest(std::move(result));
    } else if (At("(")) {
      result = Node(Kind::kCall, ParseArguments(std::move(result)));
    } else {
      break;
    }
  }
  return result;
}

Expression ExpressionParser::ParsePrimary() {
  if (Accept("true") || Accept("True")) return Literal(Value::Bool(true));
  if (Accept("false") || Accept("False")) return Literal(Value::Bool(false));
  if (Accept("none") || Accept("None")) return Literal(Value::None());
  if (Accept("[")) return ParseDisplay(Kind::kList, "]");
  if (Accept("{")) return ParseDisplay(Kind::kDict, "}");
  if (Accept("(")) {
    Expression inner = At(")")
                           ? Node(Kind::kTuple)
                           : ParseTuple(&ExpressionParser::ParseConditional);
    Expect(")");
    return inner;
  }
  if (Peek().kind == TokenKind::kName) {
    return Node(Kind::kVariable, {}, Next().text);
  }
  if (Peek().kind != TokenKind::kString) return ParseNumber();
  std::string text;
  while (Peek().kind == TokenKind::kString) text += Next().text;
  return Literal(Value::String(text));
}

Expression ExpressionParser::ParseNumber() {
  if (Peek().kind == TokenKind::kFloat) {
    return Literal(Value::Float(std::strtod(Next().text.c_str(), nullptr)));
  }
  if (Peek().kind != TokenKind::kInteger) Unexpected("an expression");
  if (Peek().text.size() > 30) Unexpected("an integer below 1e30");
  Int number = 0;
  for (const char digit : Next().text) number = number * 10 + (digit - '0');
  return Literal(Value::Integer(number));
}

Expression ExpressionParser::ParseDisplay(Kind kind, std::string_view close) {
  std::vector<Expression> members;
  while (!At(close)) {
    members.push_back(ParseConditional());
    if (kind == Kind::kDict) {
      Expect(":");
      members.push_back(ParseConditional());
    }
    if (!Accept(",")) break;
  }
  Expect(close);
  return Node(kind, std::move(members));
}

Expression ExpressionParser::ParsePostfix(Expression subject) {
  while (true) {
    if (At("(")) {
      subject = Node(Kind::kCall, ParseArguments(std::move(subject)));
    } else if (Accept("[")) {
      subject = ParseSubscript(std::move(subject));
    } else if (!Accept(".")) {
      return subject;
    } else if (Peek().kind == TokenKind::kInteger) {
      subject = Node(Kind::kItem, Of(std::move(subject), ParseNumber()));
    } else {
      subject = Node(Kind::kAttribute, Of(std::move(subject)));
      subject.value = Value::String(ExpectName());
    }
  }
}

Expression ExpressionParser::ParseSubscript(Expression subject) {
  if (At("]")) Unexpected("an index");
  std::vector<Expression> parts = Of(std::move(subject));
  do {
    parts.push_back(At(":") || At("]") ? Literal(Value::None())
                                       : ParseConditional());
  } while (parts.size() < 4 && Accept(":"));
  Expect("]");
  if (parts.size() == 3) parts.push_back(Literal(Value::None()));
  const Kind kind = parts.size() == 2 ? Kind::kItem : Kind::kSlice;
  return Node(kind, std::move(parts));
}

Expression ExpressionParser::ParseFilter(Expression subject) {
  const std::string& name = ExpectName();
  return Node(Kind::kFilter, ParseArguments(std::move(subject)), name);
}

Expression ExpressionParser::ParseTest(Expression subject) {
  const bool negated = Accept("not");
  const std::string& name = ExpectName();
  // One argument may follow without parentheses.
  const bool bare_argument =
      At("[") || At("{") ||
      (Peek().kind >= TokenKind::kName && Peek().kind <= TokenKind::kFloat &&
       !At("else") && !At("or") && !At("and"));
  Expression test =
      Node(Kind::kTest,
           bare_argument ? Of(std::move(subject), ParsePostfix(ParsePrimary()))
                         : ParseArguments(std::move(subject)),
           name);
  if (negated) return Node(Kind::kNot, Of(std::move(test)));
  return test;
}

// Returns `first`, then the arguments in parentheses if there are any.
std::vector<Expression> ExpressionParser::ParseArguments(Expression first) {
  std::vector<Expression> operands = Of(std::move(first));
  if (!Accept("(")) return operands;
  while (!At(")")) {
    if (At("*") || At("**")) {
      const std::string& stars = Next().text;
      operands.push_back(Node(Kind::kStar, Of(ParseConditional()), stars));
    } else if (At("=", 1)) {
      const std::string& name = ExpectName();
      Next();
      operands.push_back(Node(Kind::kNamed, Of(ParseConditional()), name));
    } else {
      operands.push_back(ParseConditional());
    }
    if (!Accept(",")) break;
  }
  Expect(")");
  return operands;
}

}  // namespace baton::text::jinja
