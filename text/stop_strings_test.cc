#include "text/stop_strings.h"

#include <gtest/gtest.h>

#include <random>

#include "text/unicode.h"

namespace baton::text {
namespace {

using Strings = std::vector<std::string>;

TEST(StopMatcher, HoldsBackOnlyWhatMayBeginAStopString) {
  StopMatcher matcher(Strings{"", "END"});
  EXPECT_EQ(matcher.Push("the E"), "the ");
  EXPECT_EQ(matcher.Push("N"), "");
  EXPECT_EQ(matcher.Push("E"), "EN");
  EXPECT_EQ(matcher.Finish(), "E");
  EXPECT_EQ(matcher.match(), std::nullopt);
}

TEST(StopMatcher, TakesTheEarliestMatchAndThenSaysNothing) {
  StopMatcher matcher(Strings{"b", "abc"});
  EXPECT_EQ(matcher.Push("xa"), "x");
  EXPECT_EQ(matcher.Push("bcd"), "");
  EXPECT_EQ(matcher.match(), 1);
  EXPECT_EQ(matcher.Push("more"), "");
  EXPECT_EQ(matcher.Finish(), "");
}

TEST(StopMatcher, AgreesWithSearchingTheWholeText) {
  std::mt19937 random(1);
  const auto draw = [&](size_t count) {
    const Strings letters = {"a", "猫", "猪"};  // Two share their first bytes.
    std::string text;
    while (count-- > 0) text += letters[random() % letters.size()];
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const Strings stops = {draw(2 + random() % 4), draw(2 + random() % 4)};
    StopMatcher matcher(stops);
    std::string all;
    std::string shown;
    size_t stop_at = std::string::npos;
    for (int i = 0; i < 12 && !matcher.match(); ++i) {
      const std::string piece = draw(random() % 4);
      all += piece;
      shown += matcher.Push(piece);
      stop_at = std::min(all.find(stops[0]), all.find(stops[1]));
      ASSERT_EQ(matcher.match().has_value(), stop_at != std::string::npos);
      ASSERT_EQ(FindInvalidUtf8(shown), std::string::npos);
    }
    ASSERT_EQ(shown + matcher.Finish(), all.substr(0, stop_at));
  }
}

}  // namespace
}  // namespace baton::text
