// Runs a parsed template.
#ifndef BATON_TEXT_JINJA_INTERPRETER_H_
#define BATON_TEXT_JINJA_INTERPRETER_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace baton::text::jinja {

// Of two with one name, the later counts.
using Variables = std::vector<std::pair<std::string_view, Value>>;

// Any number of threads may render one template. Throws Raised if the template
// calls raise_exception(), and otherwise errors with their line.
std::string Render(const Block& program, Variables variables);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_INTERPRETER_H_
