#include "cli/incident/top.h"

#include <chrono>
#include <cstdlib>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "cli/incident/screen.h"
#include "cli/incident/top_view.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kAnswerCheck(20);

absl::Status Watch(const RouterOptions& router, Clock::duration interval) {
  Screen screen;
  for (std::optional<TopSample> before;;) {
    const Clock::time_point due = Clock::now() + interval;
    auto answer = std::async(std::launch::async, TopSample::Take, router);
    while (answer.wait_for(Clock::duration()) != std::future_status::ready) {
      if (screen.WaitUntil(Clock::now() + kAnswerCheck)) continue;
      // A frozen router or name server would keep the user waiting.
      screen.Leave();
      std::_Exit(0);
    }
    TopSample sample = answer.get();
    if (!before) BATON_RETURN_IF_ERROR(sample.status());
    screen.Show(sample.Text(before.value_or(sample)));
    before = std::move(sample);
    if (!screen.WaitUntil(due)) return absl::OkStatus();
  }
}

// A rate takes two samples, so the first frame comes after one interval.
absl::Status PrintFrames(const RouterOptions& router, Clock::duration interval,
                         int count, bool json) {
  Clock::time_point due = Clock::now() + interval;
  TopSample before = TopSample::Take(router);
  BATON_RETURN_IF_ERROR(before.status());
  for (int64_t frame = 0; count == 0 || frame < count; ++frame) {
    std::this_thread::sleep_until(due);
    due = Clock::now() + interval;
    TopSample sample = TopSample::Take(router);
    BATON_RETURN_IF_ERROR(
        Print(json ? sample.JsonLine(before)
                   : (frame > 0 ? "\n" : "") + sample.Text(before)));
    before = std::move(sample);
  }
  return before.status();
}

}  // namespace

absl::Status RunTop(const RouterOptions& router, const TopOptions& options,
                    bool json) {
  const auto interval = std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(options.interval));
  if (!json && options.count < 0 && Screen::IsAvailable())
    return Watch(router, interval);
  return PrintFrames(router, interval, options.count < 0 ? 1 : options.count,
                     json);
}

}  // namespace baton::cli
