#include "cli/bench/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace baton::bench {

Progress::Progress(std::string name)
    : name_(std::move(name)), terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  Show();
  if (terminal_) std::fputc('\n', stderr);
}

void Progress::Update(const Tally& tally) {
  tally_ = tally;
  if (tally.elapsed < due_) return;
  due_ = tally.elapsed + (terminal_ ? 0.1 : 10);
  Show();
}

void Progress::Show() const {
  std::string line = fmt::format(
      "{}: {:.0f} s, {}/{} completed, {} open, {} rejected, {} failed", name_,
      tally_.elapsed, tally_.completed, tally_.planned, tally_.open,
      tally_.rejected, tally_.failed);
  if (!terminal_) {
    std::fprintf(stderr, "%s\n", line.c_str());
    return;
  }
  // A line that wraps could not be redrawn.
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  line = line.substr(0, (size.ws_col > 0 ? size.ws_col : 80) - 1);
  std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
}

}  // namespace baton::bench
