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

ModelDevice::ModelDevice(int32_t pages, int32_t page_size)
    : page_size_(page_size),
      words_(int64_t{pages} * kLayers * page_size, kernels::kGoldenGamma) {}

void ModelDevice::Begin(const StepEntry& entry) {
  Seat& seat = seats_[entry.seat];
  if (!entry.tokens.empty()) seat = {entry.tokens, {}, entry.start};
  BATON_CHECK(seat.length == entry.start);
  BATON_CHECK(std::ssize(seat.pages) == entry.first_new_page);
  seat.pages.insert(seat.pages.end(), entry.new_pages.begin(),
                    entry.new_pages.end());
  seat.length += entry.rows;
  BATON_CHECK(seat.length <= std::ssize(seat.tokens));
}

void ModelDevice::RunLayer(const Step& step) {
  const int32_t layer = layers_run_++;
  for (const StepEntry& entry : step) {
    if (layer == 0) Begin(entry);
    const Seat& seat = seats_[entry.seat];
    for (int32_t i = entry.start; i < seat.length; ++i) {
      const uint64_t previous = i == 0 ? 0 : Word(seat.pages, i - 1, layer);
      Word(seat.pages, i, layer) = NextWord(previous, seat.tokens[i], layer);
    }
  }
}

std::vector<kernels::SampleResult> ModelDevice::Finish(const Step& step) {
  while (layers_run_ < kLayers) RunLayer(step);
  layers_run_ = 0;
  std::vector<kernels::SampleResult> results;
  for (const StepEntry& entry : step) {
    if (!entry.sampling) continue;
    Seat& seat = seats_[entry.seat];
    BATON_CHECK(std::ssize(seat.tokens) == seat.length);
    seat.tokens.push_back(NextToken(
        seat.length,
        [&](int32_t i, int32_t layer) { return Word(seat.pages, i, layer); },
        entry.banned_tokens));
    results.push_back({.token = seat.tokens.back()});
  }
  return results;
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
