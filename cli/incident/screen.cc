#include "cli/incident/screen.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "cli/terminal.h"

namespace baton::cli {
namespace {

// The alternate screen, and no cursor.
constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l";
constexpr std::string_view kLeave = "\x1b[?25h\x1b[?1049l";
constexpr std::string_view kClearLine = "\x1b[K";
constexpr std::string_view kClearBelow = "\x1b[J";

winsize TerminalSize() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  // A container's terminal has no size until its client has sent one.
  if (size.ws_row == 0 || size.ws_col == 0) return {.ws_row = 24, .ws_col = 80};
  return size;
}

std::string MoveTo(size_t row) { return fmt::format("\x1b[{}H", row + 1); }

}  // namespace

bool Screen::IsAvailable() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 &&
         (kind == nullptr || std::string_view(kind) != "dumb");
}

Screen::Screen() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal :
       {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, SIGTSTP, SIGCONT}) {
    sigaddset(&signals, signal);
  }
  signals_ = Descriptor(signalfd(-1, &signals, SFD_CLOEXEC));
  if (signals_.valid()) pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void Screen::Show(std::string text) {
  text_ = std::move(text);
  Draw();
}

void Screen::Enter() {
  entered_ = true;
  Print(kEnter).IgnoreError();
  // A background job that touched the keyboard would be stopped.
  termios settings{};
  if (tcgetpgrp(STDIN_FILENO) != getpgrp() ||
      tcgetattr(STDIN_FILENO, &settings) != 0) {
    return;
  }
  keyboard_ = settings;
  settings.c_lflag &= ~(ICANON | ECHO);
  settings.c_cc[VMIN] = 1;
  settings.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &settings);
}

void Screen::Leave() {
  if (keyboard_) tcsetattr(STDIN_FILENO, TCSANOW, &*keyboard_);
  keyboard_.reset();
  if (std::exchange(entered_, false)) Print(kLeave).IgnoreError();
}

void Screen::Draw() {
  if (text_.empty()) return;
  if (!entered_) Enter();
  const winsize size = TerminalSize();
  std::vector<std::string> lines = absl::StrSplit(text_, '\n');
  if (lines.back().empty()) lines.pop_back();
  if (lines.size() > size.ws_row) {
    const size_t cut = lines.size() - size.ws_row + 1;
    lines.resize(size.ws_row);
    lines.back() = fmt::format("... {} more lines", cut);
  }
  std::string frame;
  for (size_t row = 0; row < lines.size(); ++row) {
    // Cleared first: after a full line, clearing would take its last letter.
    frame += fmt::format("{}{}{}", MoveTo(row), kClearLine,
                         FirstColumns(lines[row], size.ws_col));
  }
  if (lines.size() < size.ws_row)
    frame += fmt::format("{}{}", MoveTo(lines.size()), kClearBelow);
  if (!Print(frame).ok()) quit_ = true;
}

bool Screen::WaitUntil(std::chrono::steady_clock::time_point deadline) {
  while (!quit_) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(
        deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return true;
    pollfd sources[] = {
        {.fd = signals_.get(), .events = POLLIN},
        {.fd = keyboard_ ? STDIN_FILENO : -1, .events = POLLIN}};
    poll(sources, std::size(sources), static_cast<int>(left.count()));
    if (sources[0].revents != 0) {
      OnSignal();
    } else if (sources[1].revents != 0) {
      OnKey();
    }
  }
  return false;
}

void Screen::OnSignal() {
  signalfd_siginfo signal{};
  if (read(signals_.get(), &signal, sizeof(signal)) <= 0) return;
  if (signal.ssi_signo == SIGWINCH || signal.ssi_signo == SIGCONT) {
    Draw();
  } else if (signal.ssi_signo == SIGTSTP) {
    Leave();
    raise(SIGSTOP);
  } else {
    quit_ = true;
  }
}

void Screen::OnKey() {
  char key = 0;
  if (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q') quit_ = true;
}

}  // namespace baton::cli
