#include "tests/simulation/model_device.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/portable.h"

namespace baton::simulation {
namespace {

constexpr int64_t kWordBytes = sizeof(uint64_t);
constexpr int32_t kNoPage = -1;

uint64_t NextWord(uint64_t previous, uint64_t input, int32_t layer) {
  return kernels::Mix64(previous + input * kLayers + layer + 1);
}

// What a table holds where the first one has `word`.
uint64_t WordIn(int32_t table, uint64_t word) {
  return word + table * kernels::kGoldenGamma;
}

// The row at `position` of an image that it sees from `begin` to `end`.
uint64_t ImageRow(const ImageDigest& digest, int32_t begin, int32_t end,
                  int32_t position) {
  return kernels::Mix64(kernels::Mix64(IdOf(digest) + end - begin) + position -
                        begin);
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

CacheLayout ModelLayout(int32_t page_size, int32_t window) {
  return {.page_size = page_size,
          .page_bytes = kWordBytes * kLayers * page_size,
          .window = window,
          .window_tables = window > 0 ? kWindowTables : 0};
}

std::vector<uint64_t> RightWords(const Request& request, int32_t layer,
                                 int32_t table) {
  std::vector<uint64_t> words(request.prompt.begin(), request.prompt.end());
  for (const PromptImage& image : request.images) {
    for (int32_t i = image.begin; i < image.end; ++i)
      words[i] = ImageRow(image.digest, image.begin, image.end, i);
  }
  uint64_t previous = 0;
  for (uint64_t& word : words) {
    previous = NextWord(previous, word, layer);
    word = WordIn(table, previous);
  }
  return words;
}

std::string DraftState(uint64_t word) { return std::to_string(word); }

std::vector<int32_t> RightOutput(const Request& request) {
  std::vector<std::vector<uint64_t>> words(kLayers);
  for (int32_t layer = 0; layer < kLayers; ++layer) {
    words[layer] = RightWords(request, layer);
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

ModelDevice::ModelDevice(int32_t pages, const SchedulerOptions& options)
    : layout_(options.layout),
      drafter_keeps_state_(options.drafter_keeps_state),
      whole_images_(options.whole_image_tokens > 0),
      words_(int64_t{pages} * kLayers * layout_.page_size,
             kernels::kGoldenGamma) {}

void ModelDevice::Begin(const StepEntry& entry) {
  Seat& seat = seats_[entry.seat];
  if (!entry.tokens.empty()) {
    BATON_CHECK(std::ranges::max(entry.tokens) < kVocabulary);
    seat = {entry.tokens, {}, entry.start, entry.floor, entry.draft_state};
  }
  std::vector<int32_t>& pages = seat.tables[0];
  BATON_CHECK(std::ssize(pages) >= entry.first_new_page);
  pages.resize(entry.first_new_page);
  pages.insert(pages.end(), entry.new_pages.begin(), entry.new_pages.end());
  for (int32_t table = 1; table < layout_.tables(); ++table) {
    seat.tables[table].resize(entry.first_new_window_page, kNoPage);
    for (size_t i = table - 1; i < entry.new_window_pages.size();
         i += kWindowTables) {
      seat.tables[table].push_back(entry.new_window_pages[i]);
    }
  }
  if (drafter_keeps_state_ && seat.length >= std::max(seat.floor, 1)) {
    BATON_CHECK(seat.state == DraftState(Word(seat, seat.length - 1, 0)));
  }
  BATON_CHECK(entry.images.empty() || entry.start == seat.length);
  seat.first_row = seat.length;
  seat.length += entry.rows;
  BATON_CHECK(seat.length <= std::ssize(seat.tokens));
  BATON_CHECK(seat.length <= entry.reach);
}

uint64_t ModelDevice::Input(const StepEntry& entry, int32_t position) {
  const Seat& seat = seats_[entry.seat];
  for (const PromptImage& image : entry.images) {
    if (position < image.begin || position >= image.end) continue;
    BATON_CHECK(seat.tokens[position] == kFillToken);
    if (!whole_images_)
      return ImageRow(image.digest, image.begin, image.end, position);
    return ImageRow(image.digest, std::max(image.begin, seat.first_row),
                    std::min(image.end, seat.length), position);
  }
  return seat.tokens[position];
}

uint64_t ModelDevice::Damage(const Seat& seat, int32_t length, int32_t layer) {
  uint64_t damage = 0;
  for (int32_t i = std::max(length - layout_.window, 0); i < length; ++i) {
    for (int32_t table = 1; table < layout_.tables(); ++table) {
      damage |=
          Word(seat, i, layer, table) ^ WordIn(table, Word(seat, i, layer));
    }
  }
  return damage;
}

void ModelDevice::Run(const StepEntry& entry, int32_t position, int32_t layer) {
  const Seat& seat = seats_[entry.seat];
  uint64_t previous = position == 0 ? 0 : Word(seat, position - 1, layer);
  if (position == std::max(seat.first_row, seat.floor))
    previous += Damage(seat, position, layer);
  const uint64_t word = NextWord(previous, Input(entry, position), layer);
  if (position < seat.floor) {
    BATON_CHECK(word == Word(seat, position, layer));
    return;
  }
  for (int32_t table = 0; table < layout_.tables(); ++table)
    Word(seat, position, layer, table) = WordIn(table, word);
}

void ModelDevice::RunLayer(const Step& step) {
  const int32_t layer = layers_run_++;
  for (const StepEntry& entry : step.entries) {
    if (layer == 0) Begin(entry);
    const Seat& seat = seats_[entry.seat];
    for (int32_t i = seat.first_row; i < seat.length; ++i) Run(entry, i, layer);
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
      [&](int32_t i, int32_t layer) { return Word(seat, i, layer); }, banned));
  seat.results.push_back({.token = seat.tokens.back()});
}

kernels::Verdict ModelDevice::Verify(const StepEntry& entry,
                                     kernels::DraftLimits& left) {
  Seat& seat = seats_[entry.seat];
  BATON_CHECK(entry.rows == 1 && seat.length + left.depth <= entry.reach);
  for (int32_t table = 0; table < layout_.tables(); ++table) {
    for (int32_t i = 0; i < left.depth * kLayers; ++i)
      Word(seat, seat.length + i / kLayers, i % kLayers, table) = 0;
  }
  const auto verified = static_cast<uint8_t>(std::clamp(
      entry.end - seat.length - 1, 0, std::min(left.depth, left.budget)));
  left.budget -= verified;
  const auto accepted = static_cast<uint8_t>(std::min<uint64_t>(
      Word(seat, seat.length - 1, 0) % (verified + 2), verified));
  for (int32_t i = 0; i < accepted; ++i) {
    for (int32_t layer = 0; layer < kLayers; ++layer)
      Run(entry, seat.length, layer);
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
      seat.state = DraftState(Word(seat, seat.length - 1, 0));
    if (entry.awaited) outcome.draft_state = seat.state;
    outcome.tokens = seat.results;
    if (entry.sampling) result.outcomes.push_back(outcome);
  }
  return result;
}

uint64_t& ModelDevice::Word(int32_t page, int32_t position, int32_t layer) {
  return words_.at((int64_t{page} * kLayers + layer) * layout_.page_size +
                   position % layout_.page_size);
}

uint64_t& ModelDevice::Word(const Seat& seat, int32_t position, int32_t layer,
                            int32_t table) {
  const std::vector<int32_t>& pages = seat.tables[table];
  const int32_t index = position / layout_.page_size;
  BATON_CHECK(index < std::ssize(pages) && pages[index] != kNoPage);
  return Word(pages[index], position, layer);
}

uint64_t ModelDevice::Checksum(int32_t page, int64_t offset,
                               int64_t bytes) const {
  const int64_t first =
      int64_t{page} * kLayers * layout_.page_size + offset / kWordBytes;
  uint64_t sum = 0;
  for (int64_t i = 0; i < bytes / kWordBytes; ++i) {
    sum += kernels::ChecksumTerm(words_.at(first + i), i);
  }
  return sum;
}

}  // namespace baton::simulation
