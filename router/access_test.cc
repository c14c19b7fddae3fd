#include "router/access.h"

#include <gtest/gtest.h>

#include "router/field_error.h"

namespace baton::router {
namespace {

using std::chrono::seconds;

const Headers kAlice = {{"authorization", "bEARER  one"}};
const Headers kBob = {{"authorization", "Bearer no"}, {"x-api-key", "two"}};
constexpr Access::Time kStart(seconds(5));

std::string RetryAfter(const absl::StatusOr<Caller>& result) {
  EXPECT_TRUE(absl::IsResourceExhausted(result.status())) << result.status();
  return std::string(
      result.status().GetPayload(kRetryAfterPayload).value_or(absl::Cord()));
}

TEST(Access, AKeyHasTheSameSaltEverywhereAndNoOtherKeyHasIt) {
  const Access access({{"alice", "one"}, {"bob", "two"}}, "");
  const Caller alice = access.Admit(kAlice).value();
  EXPECT_EQ(alice.key_name, "alice");
  EXPECT_EQ(alice.cache_salt.size(), 64);
  EXPECT_NE(alice.cache_salt, access.Admit(kBob)->cache_salt);
  EXPECT_EQ(alice.cache_salt,
            Access({{"renamed", "one"}}, "").Admit(kAlice)->cache_salt);
}

TEST(Access, TheAllowanceRefillsEvenlyUpToAMinutesWorth) {
  const Access access({{"alice", "one", 0, 3}}, "");
  for (const Access::Time now : {kStart, kStart + seconds(3600)}) {
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(access.Admit(kAlice, now).ok());
    EXPECT_EQ(RetryAfter(access.Admit(kAlice, now)), "20");
    EXPECT_EQ(RetryAfter(access.Admit(kAlice, now + seconds(19))), "1");
    EXPECT_TRUE(access.Admit(kAlice, now + seconds(20)).ok());
    EXPECT_EQ(RetryAfter(access.Admit(kAlice, now + seconds(20))), "20");
  }
}

TEST(Access, APlaceIsGivenUpOnceAndARefusalCostsNothing) {
  const Access access({{"alice", "one", 1, 3}}, "");
  Caller first = access.Admit(kAlice, kStart).value();
  EXPECT_EQ(RetryAfter(access.Admit(kAlice, kStart)), "1");
  Access::Release(first.permit);
  Caller second = access.Admit(kAlice, kStart).value();
  first = {};
  EXPECT_EQ(RetryAfter(access.Admit(kAlice, kStart)), "1");
  second = {};
  EXPECT_TRUE(access.Admit(kAlice, kStart).ok());
}

TEST(Access, AdminIsOpenOnlyWithoutAnyKey) {
  EXPECT_TRUE(Access({}, "").CheckAdmin({}).ok());
  EXPECT_FALSE(Access({}, "two").CheckAdmin({}).ok());
  EXPECT_TRUE(Access({}, "two").CheckAdmin(kBob).ok());
  EXPECT_FALSE(Access({{"alice", "one"}}, "").CheckAdmin(kAlice).ok());
  EXPECT_FALSE(Access({{"alice", "one"}}, "two").CheckClient(kBob).ok());
}

TEST(Access, PassesOnOnlyAValidTraceparent) {
  const auto passed = [](const std::string& value) {
    return Access({}, "").Admit({{"traceparent", value}})->traceparent;
  };
  const std::string trace(32, 'a');
  const std::string rest = "-" + trace + "-00000000000000b7-01";
  EXPECT_EQ(passed("00" + rest), "00" + rest);
  EXPECT_EQ(passed("01" + rest + "-more"), "00" + rest);
  for (const std::string& bad :
       {std::string(), "ff" + rest, "0A" + rest, "00" + rest + "-more",
        "01" + rest + "0", "0" + rest, "00-" + trace + "-0000000000000000-01",
        "00-" + std::string(32, '0') + "-00000000000000b7-01"}) {
    EXPECT_EQ(passed(bad), "") << bad;
  }
  EXPECT_EQ(TraceparentOf(Headers(2, {"traceparent", "00" + rest})), "");
}

}  // namespace
}  // namespace baton::router
