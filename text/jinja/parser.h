// Parses a template.
#ifndef BATON_TEXT_JINJA_PARSER_H_
#define BATON_TEXT_JINJA_PARSER_H_

#include <string_view>

#include "text/jinja/syntax.h"

namespace baton::text::jinja {

// Throws syntax errors, with their line. The result is of bounded depth.
Block Parse(std::string_view source);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_PARSER_H_
