#include "tests/simulation/model_device.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/portable.h"

namespace baton::simulation {
namespace {

constexpr int64_t kWordBytes = sizeof(uint64_t);

uint64_t NextWord(uint64_t previous, int32_t token, int32_t layer) {
  return kernels::Mix64(previous + int64_t{token} * kLayers + layer + 1);
}

// `word` takes a position and a layer.
template <typename WordAt>
int32_t NextToken(int32_t length, const WordAt& word,
                  std::span<const int32_t> banned) {
  uint64_t hash = 1;
  for (int32_t layer = 0; layer < kLayers; ++layer) {
    for (int32_t i = 0; i < length; ++i) {
      hash = kernels::Mix64(hash + word(i, layer));
    }
  }
  auto token = static_cast<int32_t>(hash % kVocabulary);
  while (std::ranges::count(banned, token) > 0) {
    token = (token + 1) % kVocabulary;
  }
  return token;
}

}  // namespace

CacheLayout ModelLayout(int32_t page_size) {
  return {.page_size = page_size,
          .page_bytes = kWordBytes * kLayers * page_size};
}

std::vector<uint64_t> RightWords(std::span<const int32_t> tokens,
                                 int32_t layer) {
  std::vector<uint64_t> words;
  words.reserve(tokens.size());
  for (const int32_t token : tokens) {
    words.push_back(NextWord(words.empty() ? 0 : words.back(), token, layer));
  }
  return words;
}

std::string DraftState(uint64_t word) { return std::to_string(word); }

std::vector<int32_t> RightOutput(const Request& request) {
  std::vector<std::vector<uint64_t>> words(kLayers);
  for (int32_t layer = 0; layer < kLayers; ++layer) {
    words[layer] = RightWords(request.prompt, layer);
  }
  const std::span<const int32_t> stops = request.stop_tokens;
  std::vector<int32_t> output;
  while (std::ssize(output) < request.max_tokens) {
    const bool may_stop = std::ssize(output) >= request.min_tokens;
    const int32_t token = NextToken(
        static_cast<int32_t>(words[0].size()),
        [&](int32_t i, int32_t layer) { return words[layer][i]; },
        may_stop ? stops.first(0) : stops);
    output.push_back(token);
    if (std::ranges::count(stops, token) > 0) break;
    for (int32_t layer = 0; layer < kLayers; ++layer) {
      words[layer].push_back(NextWord(words[layer].back(), token, layer));
    }
  }
  return output;
}

ModelDevice::ModelDevice(int32_t pages, int32_t page_size,
                         bool drafter_keeps_state)
    : page_size_(page_size),
      drafter_keeps_state_(drafter_keeps_state),
      words_(int64_t{pages} * kLayers * page_size, kernels::kGoldenGamma) {}

void ModelDevice::Begin(const StepEntry& entry) {
  Seat& seat = seats_[entry.seat];
  if (!entry.tokens.empty()) {
    seat = {entry.tokens, {}, entry.start, entry.floor, entry.draft_state};
  }
  BATON_CHECK(std::ssize(seat.pages) >= entry.first_new_page);
  seat.pages.resize(entry.first_new_page);
  seat.pages.insert(seat.pages.end(), entry.new_pages.begin(),
                    entry.new_pages.end());
  if (drafter_keeps_state_ && seat.length >= std::max(seat.floor, 1)) {
    BATON_CHECK(seat.state == DraftState(Word(seat.pages, seat.length - 1, 0)));
  }
  seat.first_row = std::max(seat.length, seat.floor);
  seat.length += entry.rows;
  BATON_CHECK(seat.length <= std::ssize(seat.tokens));
  BATON_CHECK(seat.length <= entry.reach);
}

void ModelDevice::Write(const Seat& seat, int32_t position, int32_t layer) {
  const uint64_t previous =
      position == 0 ? 0 : Word(seat.pages, position - 1, layer);
  Word(seat.pages, position, layer) =
      NextWord(previous, seat.tokens[position], layer);
}

void ModelDevice::RunLayer(const Step& step) {
  const int32_t layer = layers_run_++;
  for (const StepEntry& entry : step.entries) {
    if (layer == 0) Begin(entry);
    const Seat& seat = seats_[entry.seat];
    for (int32_t i = seat.first_row; i < seat.length; ++i)
      Write(seat, i, layer);
  }
}

void ModelDevice::Sample(const StepEntry& entry) {
  Seat& seat = seats_[entry.seat];
  BATON_CHECK(std::ssize(seat.tokens) == seat.length);
  std::vector<int32_t> banned;
  for (const kernels::LogitBias& bias : entry.biases) {
    if (seat.length < bias.until) banned.push_back(bias.token);
  }
  seat.tokens.push_back(NextToken(
      seat.length,
      [&](int32_t i, int32_t layer) { return Word(seat.pages, i, layer); },
      banned));
  seat.results.push_back({.token = seat.tokens.back()});
}

kernels::Verdict ModelDevice::Verify(const StepEntry& entry,
                                     kernels::DraftLimits& left) {
  Seat& seat = seats_[entry.seat];
  BATON_CHECK(entry.rows == 1 && seat.length + left.depth <= entry.reach);
  for (int32_t i = 0; i < left.depth * kLayers; ++i) {
    Word(seat.pages, seat.length + i / kLayers, i % kLayers) = 0;
  }
  const auto verified = static_cast<uint8_t>(std::clamp(
      entry.end - seat.length - 1, 0, std::min(left.depth, left.budget)));
  left.budget -= verified;
  const auto accepted = static_cast<uint8_t>(std::min<uint64_t>(
      Word(seat.pages, seat.length - 1, 0) % (verified + 2), verified));
  for (int32_t i = 0; i < accepted; ++i) {
    for (int32_t layer = 0; layer < kLayers; ++layer)
      Write(seat, seat.length, layer);
    ++seat.length;
    Sample(entry);
  }
  return {.offered = verified, .verified = verified, .accepted = accepted};
}

StepResult ModelDevice::Finish(const Step& step) {
  while (layers_run_ < kLayers) RunLayer(step);
  layers_run_ = 0;
  StepResult result;
  kernels::DraftLimits left = step.drafts;
  for (const StepEntry& entry : step.entries) {
    Seat& seat = seats_[entry.seat];
    Outcome outcome;
    seat.results.clear();
    if (entry.sampling) Sample(entry);
    if (entry.drafts) outcome.verdict = Verify(entry, left);
    if (drafter_keeps_state_)
      seat.state = DraftState(Word(seat.pages, seat.length - 1, 0));
    if (entry.awaited) outcome.draft_state = seat.state;
    outcome.tokens = seat.results;
    if (entry.sampling) result.outcomes.push_back(outcome);
  }
  return result;
}

uint64_t& ModelDevice::Word(std::span<const int32_t> pages, int32_t position,
                            int32_t layer) {
  BATON_CHECK(position / page_size_ < std::ssize(pages));
  const int64_t page = pages[position / page_size_];
  return words_.at((page * kLayers + layer) * page_size_ +
                   position % page_size_);
}

uint64_t ModelDevice::Checksum(int32_t page, int64_t offset,
                               int64_t bytes) const {
  const int64_t first =
      int64_t{page} * kLayers * page_size_ + offset / kWordBytes;
  uint64_t sum = 0;
  for (int64_t i = 0; i < bytes / kWordBytes; ++i) {
    sum += kernels::ChecksumTerm(words_.at(first + i), i);
  }
  return sum;
}

}  // namespace baton::simulation
