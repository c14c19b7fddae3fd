// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on.
#ifndef BATON_TEXT_JINJA_LEXER_H_
#define BATON_TEXT_JINJA_LEXER_H_

#include <string>
#include <string_view>
#include <vector>

namespace baton::text::jinja {

struct Token {
  enum class Kind {
    kText,
    kBeginPrint,
    kBeginTag,
    kClose,  // Of either.
    kName,
    kString,  // With its escapes resolved.
    kInteger,
    kFloat,
    kSymbol,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// The last token is kEnd. Throws syntax errors, with their line.
std::vector<Token> Tokenize(std::string_view source);

[[noreturn]] void SyntaxError(int line, std::string_view message);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_LEXER_H_
