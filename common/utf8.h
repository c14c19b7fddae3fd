#ifndef BATON_COMMON_UTF8_H_
#define BATON_COMMON_UTF8_H_

#include <string>
#include <string_view>

namespace baton {

// `text`, with U+FFFD for each byte that is not part of a UTF-8 character.
std::string WithValidUtf8(std::string_view text);

}  // namespace baton

#endif  // BATON_COMMON_UTF8_H_
