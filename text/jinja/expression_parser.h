// Reads expressions from a template's tokens. Errors are thrown with their
// line.
#ifndef BATON_TEXT_JINJA_EXPRESSION_PARSER_H_
#define BATON_TEXT_JINJA_EXPRESSION_PARSER_H_

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace baton::text::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens)
      : tokens_(std::move(tokens)) {}

  // Counts while it lives.
  class Nested {
   public:
    explicit Nested(int& count) : count_(++count) {}
    ~Nested() { --count_; }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;

   private:
    int& count_;
  };

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // These match a name or a symbol.
  bool At(std::string_view text, size_t ahead = 0) const;
  bool Accept(std::string_view text);
  void Expect(std::string_view text);
  const std::string& ExpectName();
  [[noreturn]] void Unexpected(std::string_view wanted) const;

  Expression Node(Expression::Kind kind, std::vector<Expression> operands = {},
                  std::string name = "") const;
  template <typename... Operands>
  static std::vector<Expression> Of(Operands... operands) {
    std::vector<Expression> list;
    (list.push_back(std::move(operands)), ...);
    return list;
  }
  Expression Literal(Value value) const;

  Expression ParseConditional();
  Expression ParseOr();
  // One or more of `parse_item`; commas make a tuple.
  Expression ParseTuple(Expression (ExpressionParser::*parse_item)());
  Expression ParseTarget();
  Expression ParseFilter(Expression subject);  // After its '|'.

  // Guards the stack against deep nesting.
  [[nodiscard]] Nested Descend();

  size_t position() const { return position_; }
  // Whether a token since `start` is the name `name`.
  bool Mentioned(std::string_view name, size_t start) const;

 private:
  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseComparison();
  Expression ParseBinary(int level);
  Expression ParseUnary(bool with_filters);
  Expression ParsePrimary();
  Expression ParseNumber();
  Expression ParseDisplay(Expression::Kind kind, std::string_view close);
  Expression ParsePostfix(Expression subject);
  Expression ParseSubscript(Expression subject);
  Expression ParseTest(Expression subject);
  std::vector<Expression> ParseArguments(Expression first);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_EXPRESSION_PARSER_H_
