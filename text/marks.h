// Signs that pass through a chat template inside its strings. They are
// surrogates, which valid UTF-8 cannot hold, so no client can send one.
#ifndef BATON_TEXT_MARKS_H_
#define BATON_TEXT_MARKS_H_

#include <cstddef>
#include <string_view>

namespace baton::text {

// The control token spelled next is meant as one.
inline constexpr std::string_view kTokenMark = "\xED\xA0\x80";
// Keeps the characters on its two sides from spelling a token.
inline constexpr std::string_view kBreakMark = "\xED\xA0\x81";
// The prompt ends here.
inline constexpr std::string_view kEndMark = "\xED\xA0\x82";

inline constexpr std::string_view kMarkPrefix = "\xED\xA0";
inline constexpr size_t kMarkBytes = 3;

inline bool IsMark(char32_t c) { return c >= 0xD800 && c <= 0xD802; }

}  // namespace baton::text

#endif  // BATON_TEXT_MARKS_H_
