#include "cli/terminal.h"

#include <gtest/gtest.h>

namespace baton::cli {
namespace {

TEST(TerminalSafe, KeepsText) {
  EXPECT_EQ(TerminalSafe("猫 é🙂\n\tx"), "猫 é🙂\n\tx");
}

TEST(TerminalSafe, EscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(TerminalSafe("\x1b[2J\a\r\b\x7f"), R"(\x1b[2J\x07\x0d\x08\x7f)");
  // The one-character CSI, encoded and as a bare byte.
  EXPECT_EQ(TerminalSafe("\xc2\x9b-\x9b"), R"(\x9b-\x9b)");
  EXPECT_EQ(TerminalSafe(std::string("x\0y", 3)), R"(x\x00y)");
  EXPECT_EQ(OneLine("x\ny"), R"(x\x0ay)");
}

TEST(IsUtf8, RefusesMalformedText) {
  EXPECT_TRUE(IsUtf8("猫🙂"));
  for (const char* text : {"\xe7\x8c", "\xc0\x80", "\xed\xa0\x80", "\xff"}) {
    EXPECT_FALSE(IsUtf8(text));
  }
}

TEST(FormatBytes, PicksAUnit) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(1536), "1.5 KiB");
  EXPECT_EQ(FormatBytes(int64_t{5} << 40), "5.0 TiB");
}

TEST(FormatTable, AlignsColumns) {
  EXPECT_EQ(FormatTable({{"ID", "N", "NOTE"}, {"long", "12", ""}}),
            "ID    N   NOTE\nlong  12\n");
}

TEST(FirstColumns, CountsWideAndCombiningCharacters) {
  EXPECT_EQ(FirstColumns("a猫b", 2), "a");
  EXPECT_EQ(FirstColumns("a猫b", 3), "a猫");
  EXPECT_EQ(FirstColumns("e\u0301x", 1), "e\u0301");
  EXPECT_EQ(FirstColumns("ab", 80), "ab");
}

TEST(FormatSeconds, ChoosesAUnit) {
  EXPECT_EQ(FormatSeconds(0.0123), "12 ms");
  EXPECT_EQ(FormatSeconds(3.44), "3.4 s");
  EXPECT_EQ(FormatSeconds(307.9), "5m07s");
}

}  // namespace
}  // namespace baton::cli
