#include "engine/weights/pickle.h"

#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "common/status.h"

namespace baton {
namespace {

using std::string_literals::operator""s;
using testing::HasSubstr;

absl::StatusOr<Pickle> Read(const std::string& bytes) {
  return ReadPickle(bytes, [](std::string_view name) { return name == "a.b"; });
}

std::string ErrorOf(const std::string& bytes) {
  return std::string(MessageOf(Read(bytes).status()));
}

TEST(ReadPickle, ReadsIntegersOfEveryWidth) {
  const std::pair<std::string, int64_t> cases[] = {
      {"K\xff.", 255},
      {"M\xff\xff.", 65535},
      {"J\xfe\xff\xff\xff.", -2},
      {"\x8a\0."s, 0},
      {"\x8a\5\0\0\0\x80\0."s, int64_t{1} << 31},
      {"\x8a\x08\0\0\0\0\0\0\0\x80."s, INT64_MIN}};
  for (const auto& [bytes, value] : cases) {
    EXPECT_EQ(Read(bytes).value().root->integer, value);
  }
}

TEST(ReadPickle, RecallsAValueByALongKey) {
  const Pickle pickle = Read("K\7r\0\1\0\0K\1q\0j\0\1\0\0\x87."s).value();
  EXPECT_EQ(pickle.root->items.at(2)->integer, 7);
}

TEST(ReadPickle, RefusesByNameWhatAStateDictDoesNotNeed) {
  EXPECT_EQ(Read("ca\nb\n)R.").value().root->kind, PickleValue::Kind::kCall);
  EXPECT_THAT(ErrorOf("cmath\nsqrt\n)R."), HasSubstr("refers to math.sqrt"));
  EXPECT_THAT(ErrorOf("\x8c\4math\x8c\4sqrt\x93."), HasSubstr("math.sqrt"));
  EXPECT_THAT(ErrorOf("ca\nb\n)\x81."), HasSubstr("byte 6: opcode NEWOBJ"));
  EXPECT_THAT(ErrorOf("(imath\nsqrt\n."), HasSubstr("opcode INST"));
  EXPECT_THAT(ErrorOf("\xff"), HasSubstr("opcode 0xff"));
  EXPECT_THAT(ErrorOf("ca\nb\n)R}b."), HasSubstr("BUILD"));
}

TEST(ReadPickle, NamesDamage) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "cut short"},
      {"N", "cut short"},
      {"ca\nb", "cut short"},
      {"X\xff\xff\xff\xff.", "cut short"},
      {".", "lacks its operands"},
      {"N(\x85.", "lacks its operands"},
      {"NN.", "left over"},
      {"t.", "lacks its MARK"},
      {"h\1.", "never stored"},
      {"}(Nu.", "not pairs"},
      {")NNs.", "not a dict's"},
      {"N)R.", "needs a global"},
      {"\x8a\x09" + std::string(9, 'x') + ".", "64 bits"},
      {"c" + std::string(2000, 'x') + "\nb\n.", "too long"}};
  for (const auto& [bytes, message] : cases) {
    EXPECT_THAT(ErrorOf(bytes), HasSubstr(message));
  }
}

TEST(ReadPickle, SurvivesDepthCyclesAndLength) {
  EXPECT_TRUE(Read("N" + std::string(200'000, '\x85') + ".").ok());
  EXPECT_TRUE(Read("}q\1Nh\1s.").ok());
  EXPECT_THAT(ErrorOf(std::string(3'000'000, '(')), HasSubstr("more than"));
}

}  // namespace
}  // namespace baton
