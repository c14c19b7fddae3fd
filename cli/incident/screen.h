// The whole terminal, for a view that is redrawn in place.
#ifndef BATON_CLI_INCIDENT_SCREEN_H_
#define BATON_CLI_INCIDENT_SCREEN_H_

#include <termios.h>

#include <chrono>
#include <optional>
#include <string>

#include "cli/descriptor.h"

namespace baton::cli {

// Construct it before any thread starts: it blocks the signals that it handles,
// for good. It takes the terminal at the first Show. One thread may call it.
class Screen {
 public:
  // Whether standard output is a terminal that can move its cursor.
  static bool IsAvailable();

  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() { Leave(); }

  // `text` has no control character but line feeds. What does not fit is cut.
  void Show(std::string text);

  // Follows resizes and Ctrl-Z until `deadline`. False, at once, if the user
  // has asked to quit or the terminal has gone.
  bool WaitUntil(std::chrono::steady_clock::time_point deadline);

  // Puts the terminal back as it was.
  void Leave();

 private:
  void Enter();
  void Draw();
  void OnSignal();
  void OnKey();

  Descriptor signals_;
  std::string text_;
  bool entered_ = false;
  bool quit_ = false;
  std::optional<termios> keyboard_;  // Its settings, while it is taken.
};

}  // namespace baton::cli

#endif  // BATON_CLI_INCIDENT_SCREEN_H_
