// What the fuzzers share.
#ifndef BATON_TESTS_FUZZ_FUZZ_H_
#define BATON_TESTS_FUZZ_FUZZ_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace baton::fuzz {

// One try. All that it does follows from its seed.
class Round {
 public:
  Round(uint64_t seed, std::string folder)
      : random_(seed), folder_(std::move(folder)) {}

  size_t Below(size_t limit) { return random_() % limit; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  template <typename List>
  const auto& Pick(const List& list) {
    return list[Below(std::size(list))];
  }

  // A few edits: bytes changed, and runs dropped, repeated, or taken from
  // `donors` and from a list of awkward values.
  std::string Mutate(std::string text, std::span<const std::string> donors);
  // Replaces or repeats some values, and leaves the syntax whole.
  std::string MutateJson(std::string text, std::span<const std::string> donors);

  const std::string& folder() const { return folder_; }
  // Returns the file's path. After a failure, the folder is left to look at.
  std::string Write(const std::string& name, std::string_view content) const;

 private:
  std::mt19937_64 random_;
  std::string folder_;
};

// Aborts if the code under test misbehaves. Returns whether the input got past
// the first checks, which shows that the fuzzer reaches what lies behind them.
using Fuzzer = std::function<bool(Round&)>;

Fuzzer ImageFuzzer();
Fuzzer PromptFuzzer();
Fuzzer ReplyFuzzer();
Fuzzer SafetensorsFuzzer();
Fuzzer TemplateFuzzer();
Fuzzer TiktokenFuzzer();
Fuzzer TokenizerFuzzer();

// `bytes` without its broken characters.
std::string ValidUtf8(std::string_view bytes);

// Checks that an error has a message that can be shown. Returns status.ok().
bool Succeeded(const absl::Status& status);

}  // namespace baton::fuzz

#endif  // BATON_TESTS_FUZZ_FUZZ_H_
