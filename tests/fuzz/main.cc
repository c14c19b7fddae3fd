// Usage, from the repository's root: fuzz TARGET [SECONDS [FIRST_SEED]]
//
// Feeds mutated input to one of Baton's parsers: for a fixed number of seeds,
// or else for SECONDS. A failure names its seed, and 0 seconds runs that alone.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "absl/strings/numbers.h"
#include "common/status.h"
#include "tests/fuzz/fuzz.h"

namespace baton::fuzz {
namespace {

constexpr unsigned kHangSeconds = 60;

struct Target {
  std::string_view name;
  Fuzzer (*make)();
  uint64_t rounds;
};

constexpr Target kTargets[] = {{"image", ImageFuzzer, 3000},
                               {"prompt", PromptFuzzer, 3000},
                               {"reply", ReplyFuzzer, 8000},
                               {"safetensors", SafetensorsFuzzer, 5000},
                               {"template", TemplateFuzzer, 5000},
                               {"tiktoken", TiktokenFuzzer, 400},
                               {"tokenizer", TokenizerFuzzer, 4000}};

// Written before each round, since a signal handler may not format.
std::array<char, 512> last_words;
size_t last_words_size = 0;

void Die(int signal) {
  std::ignore = write(STDERR_FILENO, last_words.data(), last_words_size);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

int Run(const Target& target, int seconds, uint64_t first_seed) {
  std::string folder =
      std::filesystem::temp_directory_path() / "baton-fuzz-XXXXXX";
  BATON_CHECK(mkdtemp(folder.data()) != nullptr);
  for (const int signal : {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGSEGV}) {
    // A sanitizer's own handler says more.
    if (const auto old = std::signal(signal, Die); old != SIG_DFL) {
      std::signal(signal, old);
    }
  }
  const Fuzzer fuzzer = target.make();
  const auto now = std::chrono::steady_clock::now;
  const auto end = now() + std::chrono::seconds(seconds);
  uint64_t rounds = 0;
  uint64_t accepted = 0;
  do {
    const uint64_t seed = first_seed + rounds++;
    last_words_size =
        fmt::format("failed: fuzz {} 0 {} (its files are in {})\n", target.name,
                    seed, folder)
            .copy(last_words.data(), last_words.size());
    alarm(kHangSeconds);
    Round round(seed, folder);
    accepted += fuzzer(round) ? 1 : 0;
  } while (seconds < 0 ? rounds < target.rounds : now() < end);
  std::filesystem::remove_all(folder);
  std::cout << target.name << ": " << rounds << " inputs, " << accepted
            << " accepted\n";
  return rounds < 1000 || accepted > rounds / 20 ? 0 : 1;
}

}  // namespace
}  // namespace baton::fuzz

int main(int argc, char** argv) {
  using baton::fuzz::kTargets;
  const auto* target = std::ranges::find(kTargets, argc > 1 ? argv[1] : "",
                                         &baton::fuzz::Target::name);
  int seconds = -1;
  uint64_t first_seed = 0;
  if (target == std::end(kTargets) || argc > 4 ||
      (argc > 2 && !absl::SimpleAtoi(argv[2], &seconds)) ||
      (argc > 3 && !absl::SimpleAtoi(argv[3], &first_seed))) {
    std::cerr << "usage: fuzz image|prompt|reply|safetensors|template|tiktoken|"
                 "tokenizer "
                 "[SECONDS [FIRST_SEED]]\n";
    return 2;
  }
  return baton::fuzz::Run(*target, seconds, first_seed);
}
