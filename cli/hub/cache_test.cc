#include "cli/hub/cache.h"

#include <gtest/gtest.h>

namespace baton::cli {
namespace {

TEST(IsModelId, FollowsTheHubsRules) {
  for (const char* id : {"gpt2", "Qwen/Qwen3-0.6B", "a_b/c.d"}) {
    EXPECT_TRUE(IsModelId(id)) << id;
  }
  for (const char* id : {"", "/models", "./m", "../m", "a/b/c", "a/", "a--b/c",
                         "a/b..c", "a b", "-a/b", "~/m"}) {
    EXPECT_FALSE(IsModelId(id)) << id;
  }
}

TEST(IsSafePath, StaysInsideItsFolder) {
  for (const char* path : {"a.safetensors", "refs/pr/1", "a..b", ".hidden"}) {
    EXPECT_TRUE(IsSafePath(path)) << path;
  }
  for (const char* path :
       {"", ".", "..", "../a", "a/../../b", "a/..", "/a", "a/", "a\nb"}) {
    EXPECT_FALSE(IsSafePath(path)) << path;
  }
  EXPECT_FALSE(IsSafePath(std::string_view("..\0x", 4)));
}

}  // namespace
}  // namespace baton::cli
