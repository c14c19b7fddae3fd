#include "cli/process.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <csignal>

#include "cli/ports.h"
#include "cli/supervisor.h"

namespace baton::cli {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLong{60'000};

TEST(Process, PassesArgumentsUntouched) {
  EXPECT_EQ(OutputOf({"/bin/echo", "$HOME; *", "b"}, kLong).value(),
            "$HOME; * b\n");
}

TEST(Process, SaysHowItEnded) {
  EXPECT_EQ(OutputOf({"/bin/sh", "-c", "exit 3"}, kLong).status().message(),
            "/bin/sh exited with status 3");
  EXPECT_EQ(OutputOf({"/no/such"}, kLong).status().message(),
            "cannot run /no/such: No such file or directory");
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      OutputOf({"/bin/sleep", "1000"}, milliseconds(10)).status()));
}

TEST(Process, DoesNotInheritBlockedSignals) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const auto mask =
      OutputOf({"/bin/grep", "SigBlk", "/proc/self/status"}, kLong);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  EXPECT_EQ(mask.value(), "SigBlk:\t0000000000000000\n");
}

TEST(RestartDelay, DoublesInACrashLoopAndThenRecovers) {
  std::vector<int64_t> delays;
  milliseconds delay{0};
  for (int i = 0; i < 9; ++i) {
    delay = RestartDelay(delay, /*uptime=*/milliseconds(500));
    delays.push_back(delay.count());
  }
  EXPECT_EQ(delays, (std::vector<int64_t>{100, 200, 400, 800, 1600, 3200, 6400,
                                          10'000, 10'000}));
  EXPECT_EQ(RestartDelay(delay, /*uptime=*/kLong), milliseconds(100));
}

TEST(ReservePort, LetsOneServerListenAtATime) {
  const ReservedPort held = ReservePort("127.0.0.1", 0).value();
  for (int restart = 0; restart < 2; ++restart) {
    const ReservedPort server = ReservePort("127.0.0.1", held.port).value();
    ASSERT_EQ(listen(server.socket.get(), 1), 0);
    EXPECT_TRUE(
        absl::IsUnavailable(ReservePort("127.0.0.1", held.port).status()));
  }
}

}  // namespace
}  // namespace baton::cli
