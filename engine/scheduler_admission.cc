// The part of the scheduler that queues requests, and finds where each starts.
#include <algorithm>
#include <ranges>
#include <utility>

#include "common/status.h"
#include "engine/scheduler.h"

namespace baton {
namespace {

using State = Sequence::State;

// A newcomer passes those of a later priority, unless they have begun.
bool Precedes(const Sequence& newcomer, const Sequence& other) {
  return newcomer.request.priority < other.request.priority &&
         other.request.resumed_tokens == 0 && !other.cached_tokens;
}

}  // namespace

absl::Status CheckQueue(const Request& request, int32_t waiting,
                        int32_t max_waiting) {
  // A resumed request was admitted once, and its client is reading.
  if (request.resumed_tokens > 0 || waiting < max_waiting)
    return absl::OkStatus();
  return ResourceExhausted("the worker's queue is full: {} requests wait",
                           waiting);
}

int32_t Scheduler::UncachedTokens(const Sequence& sequence) const {
  return sequence.prompt_length() -
         LongestHit(sequence, tier_.CountReached(sequence.keys),
                    Cache::kPoolOrHost) *
             options_.layout.page_size;
}

Scheduler::Prospect Scheduler::ProspectOf(const Sequence& sequence) const {
  const auto pages_of = [&](const Sequence& one) {
    return PageBound(options_.layout, std::ssize(one.tokens), options_.reach());
  };
  Prospect prospect{.uncached_tokens = UncachedTokens(sequence)};
  // As in ClaimOf, each that is seated needs room to grow.
  int64_t pages = pages_of(sequence) + std::ssize(seated_);
  for (const SequencePtr& other : waiting_) {
    pages += pages_of(*other) + 1;
    prospect.live_tokens += std::ssize(other->tokens);
  }
  for (const SequencePtr& other : seated_)
    prospect.live_tokens += std::ssize(other->tokens);
  prospect.has_room =
      waiting_.size() < free_seats_.size() && pages <= pool_.available();
  return prospect;
}

absl::Status Scheduler::Add(const SequencePtr& sequence) {
  const CacheLayout& layout = options_.layout;
  Request& request = sequence->request;
  BATON_CHECK(PageBound(layout, sequence->prompt_length() + request.max_tokens,
                        options_.reach()) <= options_.pool_pages);
  BATON_CHECK(sequence->hand_off != HandOff::kExport ||
              request.max_tokens == 1);
  BATON_RETURN_IF_ERROR(CheckQueue(request, waiting(), options_.max_waiting));
  const bool resumed = request.resumed_tokens > 0;
  auto place = resumed ? waiting_.begin() : waiting_.end();
  while (place != waiting_.begin() && Precedes(*sequence, **std::prev(place))) {
    --place;
  }
  waiting_.insert(place, sequence);
  request.first_exported_window_page =
      std::max(request.first_exported_window_page,
               layout.FirstPageKept(sequence->prompt_length()));
  sequence->uncached_on_arrival = UncachedTokens(*sequence);
  ++stats_.requests;
  ++stats_.requests_received;
  stats_.prompt_tokens_received += sequence->uncached_on_arrival;
  return absl::OkStatus();
}

bool Scheduler::Admit(Outline& outline) {
  if (std::ssize(free_seats_) <= tier_.restores()) return false;
  const auto next = std::ranges::find_if(waiting_, [&](const SequencePtr& one) {
    return !tier_.IsRestoring(one.get());
  });
  if (next == waiting_.end()) return false;
  // A copy, since it is about to leave the queue.
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
  const SequencePtr sequence = *next;
  const int32_t page_size = options_.layout.page_size;
  const auto length = static_cast<int32_t>(sequence->tokens.size());

  const int32_t cached = pool_.CountCached(sequence->keys);
  const int32_t reusable = sequence->ReusablePositions() / page_size;
  int32_t hits =
      LongestHit(*sequence, std::min(cached, reusable), Cache::kPool);
  // With no room to restore, a claim that is smaller than its bound may yet
  // fit.
  if (const auto start = Restore(*sequence, hits);
      start && *start != HostTier::Start::kNoRoom) {
    return *start == HostTier::Start::kBegun;
  }
  const int32_t known = hits == reusable ? cached : hits;
  const int32_t work = length - (sequence->scoring() ? 0 : known * page_size);
  const bool imports = sequence->hand_off == HandOff::kImport &&
                       work >= options_.local_prefill_tokens;
  if (imports) {
    hits = known;
  } else if (outline.prompt_rows_left == 0 ||
             (hits < reusable && IsBeingComputed(*sequence, hits))) {
    // Waiting for its turn lets it reuse what those before it compute.
    return false;
  }
  if (!sequence->pages.Reserve(pool_, options_.layout, sequence->keys,
                               ClaimOf(*sequence, cached, hits, imports))) {
    return false;
  }

  waiting_.erase(next);
  seated_.push_back(sequence);
  sequence->seat = free_seats_.back();
  free_seats_.pop_back();
  sequence->slots = SlotReserve(hits * page_size);
  const bool is_first = !sequence->cached_tokens;
  if (is_first)
    sequence->cached_tokens = sequence->scoring() ? 0 : hits * page_size;
  if (is_first && !imports)
    sequence->mailbox.Post([](Update& update) { update.admitted = true; });
  AnnounceComputed(*sequence);

  if (imports) {
    sequence->state = State::kImporting;
    const FirstPages first = sequence->pages.first_lacking();
    sequence->mailbox.Post([&](Update& update) {
      update.admitted = true;
      update.reservation =
          Reservation{first.full,
                      sequence->pages.HandedOff(
                          first, {0, options_.layout.PagesFor(length)}),
                      first.window, options_.rank};
    });
    return true;
  }
  if (sequence->hand_off == HandOff::kImport) {
    sequence->hand_off = HandOff::kNone;
  }
  sequence->state = State::kRunning;
  AddRows(sequence, outline);
  return true;
}

std::optional<HostTier::Start> Scheduler::Restore(const Sequence& sequence,
                                                  int32_t hits) {
  if (!tier_.enabled()) return std::nullopt;
  const CacheLayout& layout = options_.layout;
  const auto reusable =
      std::span(sequence.keys)
          .first(sequence.ReusablePositions() / layout.page_size);
  const int32_t pages =
      LongestHit(sequence, tier_.CountReached(reusable), Cache::kPoolOrHost);
  if (pages <= hits) return std::nullopt;

  HostTier::Wanted wanted{
      .keys = {reusable.begin(), reusable.begin() + pages},
      .first_window_key = static_cast<size_t>(pages),
      .total = static_cast<int32_t>(
          PageBound(layout, std::ssize(sequence.tokens), options_.reach())),
      .spare = SparePages()};
  for (int32_t page = WindowBefore(sequence, pages).begin; page < pages;
       ++page) {
    for (int32_t table = 0; table < layout.window_tables; ++table)
      wanted.keys.push_back(WindowPages::KeyIn(table, sequence.keys[page]));
  }
  return tier_.Restore(&sequence, wanted);
}

// Each generating request needs room to grow, or it would evict the newcomer at
// once.
int32_t Scheduler::SparePages() const {
  int32_t growing = tier_.restores();
  for (const SequencePtr& other : seated_) {
    if (other->hand_off != HandOff::kExport) ++growing;
  }
  return growing * options_.layout.tables() + tier_.pages_promised();
}

SequencePages::Claim Scheduler::ClaimOf(const Sequence& sequence,
                                        int32_t cached, int32_t hits,
                                        bool imports) const {
  const CacheLayout& layout = options_.layout;
  const int32_t prompt = sequence.prompt_length();
  SequencePages::Claim claim{
      .count = layout.PagesFor(
          SlotBound(std::ssize(sequence.tokens), options_.draft_tokens)),
      .cached = hits,
      .cached_window = WindowBefore(sequence, hits),
      .step = options_.reach(),
      .spare = SparePages()};
  if (imports) {
    // It computes nothing, so it needs only the last window, and whatever it
    // has of either kind of page is of use.
    claim.cached = cached;
    const int32_t first = layout.FirstPageKept(prompt);
    int32_t end = first;
    while (end < std::ssize(sequence.keys) &&
           HasWindowPage(sequence, end, Cache::kPool))
      ++end;
    claim.cached_window = {first, end};
  }
  // Where it departs from an earlier prompt others will, and its own may come
  // again.
  const int32_t again =
      LastStartPage(sequence, (prompt - 1) / layout.page_size);
  claim.valued = {WindowBefore(sequence, LastStartPage(sequence, cached)),
                  WindowBefore(sequence, again),
                  {layout.FirstPageKept(prompt), layout.PagesFor(prompt)}};
  return claim;
}

bool Scheduler::IsBeingComputed(const Sequence& sequence, int32_t page) const {
  return std::ranges::any_of(seated_, [&](const SequencePtr& other) {
    return other->state == State::kRunning && !other->pages.is_private() &&
           other->pages.published() <= page && page < std::ssize(other->keys) &&
           other->keys[page] == sequence.keys[page];
  });
}

int32_t Scheduler::LongestHit(const Sequence& sequence, int32_t pages,
                              Cache cache) const {
  for (;;) {
    pages = LastStartPage(sequence, pages);
    const int32_t first = WindowBefore(sequence, pages).begin;
    int32_t found = pages;
    while (found > first && HasWindowPage(sequence, found - 1, cache)) --found;
    if (found == first) return pages;
    pages = found - 1;
  }
}

PageRange Scheduler::WindowBefore(const Sequence& sequence,
                                  int32_t page) const {
  const CacheLayout& layout = options_.layout;
  int32_t first = layout.FirstPageRead(int64_t{page} * layout.page_size);
  if (sequence.hand_off == HandOff::kExport)
    first = std::min(first, sequence.request.first_exported_window_page);
  return {first, page};
}

bool Scheduler::HasWindowPage(const Sequence& sequence, int32_t page,
                              Cache cache) const {
  const int32_t tables = options_.layout.window_tables;
  const PrefixKey& key = sequence.keys[page];
  if (cache == Cache::kPool) return WindowPages::IsCached(pool_, tables, key);
  for (int32_t table = 0; table < tables; ++table) {
    if (!tier_.Reaches(WindowPages::KeyIn(table, key))) return false;
  }
  return true;
}

int32_t Scheduler::LastStart(const Sequence& sequence, int32_t position) const {
  if (options_.whole_image_tokens == 0) return position;
  const int32_t run_again = options_.drafter_keeps_state ? 1 : 0;
  for (const PromptImage& image :
       sequence.request.images | std::views::reverse) {
    if (position > image.begin && position - run_again < image.end)
      position = image.begin;
  }
  return position;
}

int32_t Scheduler::LastStartPage(const Sequence& sequence, int32_t page) const {
  const int32_t page_size = options_.layout.page_size;
  for (;;) {
    const int32_t start = LastStart(sequence, page * page_size);
    if (start == page * page_size) return page;
    page = start / page_size;
  }
}

void Scheduler::FinishImport(Sequence& sequence, Continuation continuation) {
  if (sequence.state != State::kImporting) return;  // FailAll came first.
  sequence.state = State::kRunning;
  sequence.hand_off = HandOff::kNone;
  sequence.cached_tokens = continuation.cached_tokens;
  sequence.draft_state = std::move(continuation.draft_state);
  sequence.prompt_scores = std::move(continuation.prompt_scores);
  sequence.slots = SlotReserve(sequence.prompt_length());
  Accept(sequence, std::move(continuation.first));
}

void Scheduler::AbandonImport(const SequencePtr& sequence, int32_t pages) {
  if (sequence->state != State::kImporting) return;
  sequence->hand_off = HandOff::kNone;
  const int32_t filled =
      sequence->pages.FilledAfter(pages) * options_.layout.page_size;
  const int32_t start =
      LastStart(*sequence, std::min(filled, sequence->ReusablePositions()));
  if (!sequence->pages.ResumeAt(sequence->keys, start)) {
    Requeue(sequence);
    return;
  }
  sequence->state = State::kRunning;
  sequence->slots = SlotReserve(start);
}

}  // namespace baton
