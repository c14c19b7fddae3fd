// A device whose token is a hash of every byte that its sequence's pages hold.
// A wrong, stale or shared page therefore changes the output.
#ifndef BATON_TESTS_SIMULATION_MODEL_DEVICE_H_
#define BATON_TESTS_SIMULATION_MODEL_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/cache/layout.h"
#include "engine/request.h"
#include "engine/step.h"

namespace baton::simulation {

inline constexpr int32_t kLayers = 3;
inline constexpr int32_t kVocabulary = 50;

// A page holds, layer after layer, one word for each of its positions.
CacheLayout ModelLayout(int32_t page_size);

// What the cache holds for `tokens` in one layer. Like a real key, a word
// depends on every token up to its own.
std::vector<uint64_t> RightWords(std::span<const int32_t> tokens,
                                 int32_t layer);
// What a drafter keeps of a position, from its word in the first layer.
std::string DraftState(uint64_t word);
// The answer, worked out without pages.
std::vector<int32_t> RightOutput(const Request& request);

// A step that contradicts the ones before it fails a BATON_CHECK. Drafts are
// accepted by chance, and spoil every slot that they were granted.
class ModelDevice {
 public:
  // Every page starts with the same meaningless bytes.
  ModelDevice(int32_t pages, int32_t page_size, bool drafter_keeps_state);

  // Runs the next layer of `step`, the oldest unfinished one.
  void RunLayer(const Step& step);
  // Runs the rest of it. What the result points to lasts until the next call.
  StepResult Finish(const Step& step);
  int32_t layers_run() const { return layers_run_; }

  uint64_t& Word(std::span<const int32_t> pages, int32_t position,
                 int32_t layer);
  std::span<std::byte> memory() {
    return std::as_writable_bytes(std::span(words_));
  }
  // Of bytes [offset, offset + bytes) of a page, as a real device sums them.
  uint64_t Checksum(int32_t page, int64_t offset, int64_t bytes) const;

 private:
  struct Seat {
    std::vector<int32_t> tokens;
    std::vector<int32_t> pages;
    int32_t length = 0;
    int32_t floor = 0;
    std::string state;
    int32_t first_row = 0;  // Its position, in the running step.
    std::vector<kernels::SampleResult> results;
  };

  void Begin(const StepEntry& entry);
  void Write(const Seat& seat, int32_t position, int32_t layer);
  kernels::Verdict Verify(const StepEntry& entry, kernels::DraftLimits& left);
  void Sample(const StepEntry& entry);

  const int32_t page_size_;
  const bool drafter_keeps_state_;
  std::vector<uint64_t> words_;
  std::map<int32_t, Seat> seats_;
  int32_t layers_run_ = 0;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_MODEL_DEVICE_H_
