#include "cli/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "cli/descriptor.h"
#include "common/status.h"

namespace baton::cli {
namespace {

struct Pipe {
  Descriptor read;
  Descriptor write;
};

absl::StatusOr<Pipe> OpenPipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) {
    return ResourceExhausted("cannot open a pipe: {}", std::strerror(errno));
  }
  return Pipe{Descriptor(ends[0]), Descriptor(ends[1])};
}

// Runs between fork and exec, so it may neither allocate nor lock. If exec
// fails, it writes errno to `failure`.
[[noreturn]] void BecomeChild(char* const* argv, char* const* envp,
                              pid_t parent, int output, int failure,
                              const std::vector<int>& shared) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);  // The parent died before prctl.
  setpgid(0, 0);

  for (const int signal : {SIGINT, SIGTERM, SIGPIPE}) {
    std::signal(signal, SIG_DFL);
  }
  // A terminal may otherwise stop a background group that logs to it.
  std::signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  for (const int descriptor : shared) fcntl(descriptor, F_SETFD, 0);
  execve(argv[0], argv, envp);
  const int error = errno;
  [[maybe_unused]] const ssize_t ignored =
      write(failure, &error, sizeof(error));
  _exit(1);
}

// NAME=VALUE for each of this process's variables, and for `added`, which wins.
std::vector<std::string> Variables(const Environment& added) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!added.contains(name)) variables.emplace_back(*entry);
  }
  for (const auto& [name, value] : added) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  return variables;
}

// The form that exec takes. It points into `words`.
std::vector<char*> Pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) {
    pointers.push_back(const_cast<char*>(word.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

Exit DescribeExit(int status) {
  if (WIFSIGNALED(status)) {
    return {.description =
                fmt::format("ended on signal {} ({})", WTERMSIG(status),
                            strsignal(WTERMSIG(status)))};
  }
  return {
      .success = WEXITSTATUS(status) == 0,
      .description = fmt::format("exited with status {}", WEXITSTATUS(status))};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Process>> Process::Start(
    const CommandLine& command, int output, const Environment& environment,
    const std::vector<int>& shared) {
  const std::vector<std::string> variables = Variables(environment);
  const std::vector<char*> argv = Pointers(command);
  const std::vector<char*> envp = Pointers(variables);
  BATON_ASSIGN_OR_RETURN(Pipe failure, OpenPipe());
  // If this process inherited SIG_IGN, exit statuses would be thrown away.
  std::signal(SIGCHLD, SIG_DFL);

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) {
    return ResourceExhausted("cannot start {}: {}", command[0],
                             std::strerror(errno));
  }
  if (pid == 0) {
    BecomeChild(argv.data(), envp.data(), parent, output, failure.write.get(),
                shared);
  }

  std::unique_ptr<Process> process(new Process(pid));
  failure.write = Descriptor();
  int error = 0;
  if (read(failure.read.get(), &error, sizeof(error)) > 0) {
    return FailedPrecondition("cannot run {}: {}", command[0],
                              std::strerror(error));
  }
  return process;
}

Process::~Process() {
  if (exit_) return;
  Signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Process::Signal(int signal) const {
  if (!exit_) kill(pid_, signal);
}

const std::optional<Exit>& Process::Poll() {
  int status = 0;
  if (!exit_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    exit_ = DescribeExit(status);
  }
  return exit_;
}

absl::StatusOr<std::string> OutputOf(const CommandLine& command,
                                     std::chrono::milliseconds timeout) {
  BATON_ASSIGN_OR_RETURN(Pipe output, OpenPipe());
  BATON_ASSIGN_OR_RETURN(const std::unique_ptr<Process> process,
                         Process::Start(command, output.write.get()));
  output.write = Descriptor();
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!process->Poll()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return DeadlineExceeded("{} did not finish in time", command[0]);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (const Exit& exit = *process->Poll(); !exit.success) {
    return Internal("{} {}", command[0], exit.description);
  }
  char text[4096];
  const ssize_t size = read(output.read.get(), text, sizeof(text));
  return std::string(text, size > 0 ? size : 0);
}

absl::StatusOr<std::string> SiblingProgram(const std::string& name) {
  std::error_code error;
  const std::filesystem::path self =
      std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return NotFound("cannot read /proc/self/exe: {}", error.message());
  std::string path = self.parent_path() / name;
  if (access(path.c_str(), X_OK) != 0) {
    return NotFound("cannot run {}: {}; it must be installed beside baton",
                    path, std::strerror(errno));
  }
  return path;
}

}  // namespace baton::cli
