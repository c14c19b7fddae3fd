// A device whose token is a hash of every byte that its sequence's pages hold.
// A wrong, stale or shared page therefore changes the output, and so does an
// image that is missing, mistaken for another, or cut where it may not be.
#ifndef BATON_TESTS_SIMULATION_MODEL_DEVICE_H_
#define BATON_TESTS_SIMULATION_MODEL_DEVICE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/cache/layout.h"
#include "engine/request.h"
#include "engine/scheduler.h"
#include "engine/step.h"

namespace baton::simulation {

inline constexpr int32_t kLayers = 3;
inline constexpr int32_t kVocabulary = 50;
inline constexpr int32_t kWindowTables = 2;
// What a prompt has at an image's positions, and what the device must have.
inline constexpr int32_t kPlaceholder = 1'000'000;
inline constexpr int32_t kFillToken = 7;

// A page holds, layer after layer, one word for each of its positions.
CacheLayout ModelLayout(int32_t page_size, int32_t window = 0);

// What one layer of a table holds for the prompt. Like a real key, a word
// depends on every token and image up to its own.
std::vector<uint64_t> RightWords(const Request& request, int32_t layer,
                                 int32_t table = 0);
// What a drafter keeps of a position, from its word in the first layer.
std::string DraftState(uint64_t word);
// The answer, worked out without pages.
std::vector<int32_t> RightOutput(const Request& request);

// A step that contradicts the ones before it fails a BATON_CHECK. Drafts are
// accepted by chance, and spoil every slot that they were granted.
class ModelDevice {
 public:
  // Every page starts with the same meaningless bytes.
  ModelDevice(int32_t pages, const SchedulerOptions& options);

  // Runs the next layer of `step`, the oldest unfinished one.
  void RunLayer(const Step& step);
  // Runs the rest of it. What the result points to lasts until the next call.
  StepResult Finish(const Step& step);
  int32_t layers_run() const { return layers_run_; }

  // `position` is the sequence's.
  uint64_t& Word(int32_t page, int32_t position, int32_t layer);
  std::span<std::byte> memory() {
    return std::as_writable_bytes(std::span(words_));
  }
  // Of bytes [offset, offset + bytes) of a page, as a real device sums them.
  uint64_t Checksum(int32_t page, int64_t offset, int64_t bytes) const;

 private:
  struct Seat {
    std::vector<int32_t> tokens;
    std::array<std::vector<int32_t>, 1 + kWindowTables> tables;
    int32_t length = 0;
    int32_t floor = 0;
    std::string state;
    int32_t first_row = 0;  // Its position, in the running step.
    std::vector<kernels::SampleResult> results;
  };

  void Begin(const StepEntry& entry);
  uint64_t& Word(const Seat& seat, int32_t position, int32_t layer,
                 int32_t table = 0);
  uint64_t Input(const StepEntry& entry, int32_t position);
  // 0 if the window before `length` holds what was written there.
  uint64_t Damage(const Seat& seat, int32_t length, int32_t layer);
  void Run(const StepEntry& entry, int32_t position, int32_t layer);
  kernels::Verdict Verify(const StepEntry& entry, kernels::DraftLimits& left);
  void Sample(const StepEntry& entry);

  const CacheLayout layout_;
  const bool drafter_keeps_state_;
  const bool whole_images_;
  std::vector<uint64_t> words_;
  std::map<int32_t, Seat> seats_;
  int32_t layers_run_ = 0;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_MODEL_DEVICE_H_
