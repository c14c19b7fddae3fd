#include "cli/hub/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "cli/terminal.h"
#include "common/log.h"

namespace baton::cli {
namespace {

constexpr std::chrono::milliseconds kBarInterval{100};
constexpr std::chrono::milliseconds kLineInterval{10'000};
constexpr int kBarWidth = 20;

size_t TerminalWidth() {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string name, int64_t done, int64_t total)
    : name_(std::move(name)),
      initial_(done),
      total_(total),
      terminal_(isatty(STDERR_FILENO) != 0),
      done_(done) {
  Show();
}

Progress::~Progress() {
  if (!terminal_) return;
  Show();
  std::fputc('\n', stderr);
}

void Progress::Update(int64_t done) {
  done_ = done;
  if (Clock::now() - shown_ >= (terminal_ ? kBarInterval : kLineInterval)) {
    Show();
  }
}

void Progress::Show() {
  shown_ = Clock::now();
  const int percent =
      total_ > 0 ? static_cast<int>(100.0 * done_ / total_) : 100;
  std::string figures = fmt::format("{}% of {}", percent, FormatBytes(total_));
  if (done_ > initial_) {
    const std::chrono::duration<double> elapsed = shown_ - start_;
    figures += fmt::format(
        ", {}/s", FormatBytes(static_cast<int64_t>((done_ - initial_) /
                                                   (elapsed.count() + 1e-6))));
  }
  if (!terminal_) {
    LogInfo("downloading {}: {}", name_, figures);
    return;
  }
  // A line that wraps could not be redrawn.
  const std::string line =
      fmt::format("[{:<{}}] {}  {}",
                  std::string(percent * kBarWidth / 100, '='), kBarWidth,
                  figures, TerminalSafe(name_))
          .substr(0, TerminalWidth() - 1);
  std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
}

}  // namespace baton::cli
