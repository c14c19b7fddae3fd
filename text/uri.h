// The escapes of URIs.
#ifndef BATON_TEXT_URI_H_
#define BATON_TEXT_URI_H_

#include <string>
#include <string_view>

namespace baton::text {

// A % without two hexadecimal digits after it stays as it is.
std::string PercentDecoded(std::string_view text);

}  // namespace baton::text

#endif  // BATON_TEXT_URI_H_
