#include "cli/kube/plugin.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "cli/descriptor.h"
#include "common/secret.h"
#include "common/status.h"

namespace baton::cli::kube {
namespace {

constexpr absl::Duration kTimeout = absl::Minutes(5);
constexpr size_t kMaxOutputBytes = 1 << 20;

// This process's variables, less Baton's keys, and then `added`.
std::vector<std::string> Variables(const Pairs& added) {
  std::map<std::string, std::string> by_name;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    by_name[std::string(*entry, std::strcspn(*entry, "="))] = *entry;
  }
  for (const char* name :
       {kApiKeyVariable, kAdminKeyVariable, kWorkerSecretVariable}) {
    by_name.erase(name);
  }
  for (const auto& [name, value] : added) by_name[name] = name + "=" + value;
  std::vector<std::string> variables;
  for (const auto& entry : by_name) variables.push_back(entry.second);
  return variables;
}

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Unlike a Process, it stays in this process group, where it may read the
// terminal and Ctrl-C reaches it.
absl::StatusOr<pid_t> Spawn(std::vector<std::string> command,
                            std::vector<std::string> variables,
                            bool interactive, int output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const absl::Cleanup release = [&] {
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
  };
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  if (!interactive) {
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null",
                                     O_RDONLY, 0);
  }
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  // If this process inherited SIG_IGN, the exit status would be thrown away.
  std::signal(SIGCHLD, SIG_DFL);

  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, command[0].c_str(), &files, &attributes,
                   Pointers(command).data(), Pointers(variables).data());
  if (error != 0) return NotFound("{}", std::strerror(error));
  return pid;
}

// Reads until the child exits, not until the pipe closes: a browser that it
// opened may hold that open. The child is gone when this returns.
absl::StatusOr<std::string> Collect(pid_t pid, int output) {
  absl::Cleanup end = [pid] {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  };
  fcntl(output, F_SETFL, O_NONBLOCK);
  const absl::Time deadline = absl::Now() + kTimeout;
  std::string text;
  siginfo_t exit{};
  while (exit.si_pid == 0) {
    if (absl::Now() > deadline) {
      return DeadlineExceeded("it did not finish in {}",
                              absl::FormatDuration(kTimeout));
    }
    absl::SleepFor(absl::Milliseconds(5));
    waitid(P_PID, pid, &exit, WEXITED | WNOHANG | WNOWAIT);
    char buffer[4096];
    for (ssize_t size = 0; (size = read(output, buffer, sizeof(buffer))) > 0;) {
      text.append(buffer, size);
      if (text.size() > kMaxOutputBytes) {
        return ResourceExhausted("it printed more than 1 MiB");
      }
    }
  }
  if (exit.si_code != CLD_EXITED) {
    return Internal("it ended on signal {}", exit.si_status);
  }
  if (exit.si_status != 0) {
    return Internal("it exited with status {}", exit.si_status);
  }
  return text;
}

}  // namespace

absl::StatusOr<Credential> RunPlugin(const Plugin& plugin,
                                     const Cluster& cluster) {
  const std::string& name = plugin.command[0];
  const bool interactive =
      plugin.input != Plugin::Input::kNever && isatty(STDIN_FILENO) == 1;
  if (plugin.input == Plugin::Input::kAlways && !interactive) {
    return Unauthenticated(
        "credential plugin {} has interactiveMode Always; run this in a "
        "terminal",
        name);
  }
  BATON_ASSIGN_OR_RETURN(const std::string authority, cluster.authority.Read());
  Pairs added = plugin.environment;
  added.emplace_back("KUBERNETES_EXEC_INFO",
                     PluginRequest(plugin, cluster, authority, interactive));

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) {
    return ResourceExhausted("cannot open a pipe: {}", std::strerror(errno));
  }
  const Descriptor output(ends[0]);
  const Descriptor childs_end(ends[1]);
  const absl::StatusOr<pid_t> pid =
      Spawn(plugin.command, Variables(added), interactive, childs_end.get());
  if (!pid.ok()) {
    std::string hint = plugin.install_hint;
    for (char& c : hint) c = absl::ascii_isspace(c) ? ' ' : c;
    absl::RemoveExtraAsciiWhitespace(&hint);
    return Unauthenticated(
        "cannot run credential plugin {}: {}; {}", name,
        MessageOf(pid.status()),
        hint.empty() ? "install it, or correct the kubeconfig" : hint);
  }
  const absl::StatusOr<std::string> text = Collect(*pid, output.get());
  absl::StatusOr<Credential> credential =
      text.ok() ? ParsePluginReply(plugin, *text) : text.status();
  if (credential.ok()) return credential;
  return Unauthenticated(
      "credential plugin {} failed: {}; log in again, or correct the "
      "kubeconfig",
      name, MessageOf(credential.status()));
}

}  // namespace baton::cli::kube
